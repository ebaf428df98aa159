"""The part of a check that runs between the nodes: TCP probes, RDMA writes and collectives."""

from ringdoctor.model.snapshot import Snapshot
from ringdoctor.survey.network import NetworkSurvey
from ringdoctor.survey.session import Session
from ringdoctor.survey.verify import Verifier
from ringdoctor.survey.writes import WriteSurvey


def measure_paths(session: Session, snapshot: Snapshot) -> None:
    """Add the probes, the writes and the collectives to a snapshot that has the nodes' facts."""
    network = NetworkSurvey(session, snapshot)
    network.listen()
    verifier = Verifier(session, snapshot)
    writes = WriteSurvey(session, snapshot)

    def probe() -> None:
        """Measures whatever the plan rests on and is not yet known. A collective's log can add to that."""
        writes.run()
        network.probe()

    probe()
    verifier.verify(probe, network.probe_for_tcp)
    network.stop()
