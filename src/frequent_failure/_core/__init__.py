"""The whole promise: quiet while a job will run again, and one report when it will not.

A `Call` of a decorated function raises. If none of its `rules` matches, that is a bug, and we do
nothing. Otherwise it is a `Failure`, and goes out to the `Supervision` around the job's run. There
`decide` says what follows, the `executor` has the runner do that, and `outcomes` records it. What
the job then raises has a mark, by which the filter knows to drop its event.
"""
