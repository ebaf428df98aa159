"""ringdoctor inside a job: torch, Ray Train and Airflow."""
