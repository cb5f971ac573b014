"""One Django app for each runner. Name its settings in DJANGO_SETTINGS_MODULE, and start a worker:

with_rq.settings        python manage.py rqworker
with_dramatiq.settings  python manage.py migrate && python manage.py rundramatiq
with_huey.settings      python manage.py run_huey
"""

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    execute_from_command_line()
