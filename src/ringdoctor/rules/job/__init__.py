"""Rules on what ranks did, in a test collective or in a job."""
