#!/bin/sh
# A Celery worker for Dagster's runs, with one slot for each core. Arguments go to Celery: --concurrency 8, say.
#
# Each run gets a fresh process, which loads the definitions again and so knows of bundles that were found since.
# A worker takes a run only when it has a free slot, so that none waits behind another while a machine is idle.
exec celery --app dagster_celery.app worker --queues dagster --max-tasks-per-child 1 --disable-prefetch \
  --loglevel warning "$@"
