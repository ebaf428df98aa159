"""Samples a job that has failed, stores the sample and has it judged."""

from ringdoctor.api.replay import FolderLogs
from ringdoctor.launch.sampling import read_survivors, take_sample
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.model.job import Recording
from ringdoctor.rules.job import failure
from ringdoctor.rules.job.errors import suspects_in
from ringdoctor.rules.job.first_failure import first_failure


def diagnose(job: Supervisor) -> failure.Blame:
    """Return the job's exit status, and the findings."""
    sample = take_sample(job)
    if first_failure(suspects_in(sample)) is None:  # only then does it matter what the others said
        read_survivors(job, sample)
    job.folder.save_samples(Recording(kind="failure", samples=[sample]), "failure")
    return failure.judge(sample, FolderLogs(job.folder.path, sample.launchers))
