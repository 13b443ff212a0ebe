# Dagster's settings for several machines. Put a copy in $DAGSTER_HOME on each; docs/tasks/deploy.md has the steps.
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL

run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker:
      env: CELERY_BROKER_URL
    backend:
      env: CELERY_RESULT_BACKEND

concurrency:
  runs:
    max_concurrent_runs: 2  # The sum of the workers' slots. A run that waits in Redis for a slot may time out.

# A run whose worker died starts again. Storage errors are retried inside a run, and bad data never is.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

run_monitoring:
  enabled: true
  poll_interval_seconds: 15
  start_timeout_seconds: 300
  max_runtime_seconds: 3600

retention:
  sensor:
    purge_after_days:
      skipped: 2

# What runs print goes to S3, since the UI cannot read a worker's disk.
compute_logs:
  module: dagster_aws.s3.compute_log_manager
  class: S3ComputeLogManager
  config:
    bucket:
      env: DAGSTER_LOGS_BUCKET
    prefix:
      env: DAGSTER_LOGS_PREFIX
    upload_interval: 30

telemetry:
  enabled: false
nux:
  enabled: false
