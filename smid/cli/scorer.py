"""`smid scorer`: the extender for kube-scheduler and Volcano."""

import logging
import os
import signal
import sys
from pathlib import Path

import click

from ..model.errors import SmidError
from ..model.text import counted
from ..placement.scoring.values import Policy
from ..support.kubeconfig import users_kubeconfig
from .place import load_fleet, placement_options

log = logging.getLogger(__name__)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--listen", default="127.0.0.1:9836", show_default=True, metavar="HOST:PORT")
@placement_options
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate.")
@click.option("--tls-key", type=_FILE, help="Its key, unless that is in the same file.")
@click.option("--tls-client-ca", type=_FILE, help="Serve only clients with a certificate from this authority.")
def scorer(
    listen: str,
    cluster: str | None,
    kubeconfig: Path | None,
    namespace: str,
    policy: str,
    cpu_reserve: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
) -> None:
    """Filter and rank nodes for kube-scheduler and Volcano.

    In a pod, it needs neither --cluster nor --kubeconfig.
    """
    from ..cluster.kubernetes.api import Api
    from ..placement.cluster.follow import LiveCluster
    from ..placement.cluster.tracker import Tracker
    from ..placement.extender import doorman
    from ..placement.extender.advisor import Advisor
    from ..placement.extender.server import bind, tls_context
    from ..placement.extender.service import ScorerService

    if cluster is None and not (kubeconfig or users_kubeconfig() or "KUBERNETES_SERVICE_HOST" in os.environ):
        raise SmidError("outside a pod, give --cluster FILE or --kubeconfig FILE")
    if kubeconfig and not (kubeconfig.is_file() and os.access(kubeconfig, os.R_OK)):
        raise SmidError(f"cannot read {kubeconfig}")
    if (tls_key or tls_client_ca) and not tls_cert:
        raise SmidError("--tls-key and --tls-client-ca need --tls-cert")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    tls = tls_context(tls_cert, tls_key, tls_client_ca) if tls_cert else None
    tracker = Tracker(load_fleet(cluster, kubeconfig, cpu_reserve), Policy(policy))
    live = LiveCluster(tracker, Api(kubeconfig), namespace) if cluster is None else None
    advisor = Advisor(tracker, catch_up=live.catch_up, linger=live.linger) if live else Advisor(tracker, fixed=True)
    server = bind(listen, ScorerService(advisor, live.feeds if live else ()).answer, tls)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # it has nothing to save
    doorman.start(server.listener, tracker.lock)
    if live:
        live.start()
    source = "the live cluster" if live else counted(len(tracker.fleet.rows), "node")
    log.info("scoring %s on %s://%s:%d", source, "https" if tls else "http", listen.rpartition(":")[0], server.port)
    server.serve()
