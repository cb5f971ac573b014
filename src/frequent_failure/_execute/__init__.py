"""Runs decorated functions, and carries out decisions in process or through an adapter."""
