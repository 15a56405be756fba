"""Start several training processes under torchrun."""

import logging
import os
import sys

import torch

from stagework.core.cores import THREADS
from stagework.core.errors import Paused, StageworkError
from stagework.core.interrupts import JOB_START, job_start
from stagework.core.log import is_verbose
from stagework.devices.setup import process_count, threads_each
from stagework.training.distributed.process_group import is_worker


def processes_to_launch() -> int:
    """Count the processes to start, or return 0 if this process does the training."""
    count = process_count()
    return 0 if is_worker() or (count == 1 and not _several_nodes()) else count


def _several_nodes() -> bool:
    return "PET_NNODES" in os.environ  # torchrun reads each of its options from PET_*


def launch(processes: int, module: str, *arguments: str) -> None:
    """Run torchrun in this process, so that signals reach the workers that it starts."""
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError
    from torch.distributed.run import parse_args, run

    os.environ[JOB_START] = repr(job_start())
    # After a signal, torchrun would kill the workers in 30 s, which one long step can exceed.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "600")
    os.environ[THREADS] = str(threads_each(processes))
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    if not is_verbose():  # DDP would advise each worker against a setting that resuming needs
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    alone = [] if _several_nodes() else ["--standalone", "--local-addr=127.0.0.1"]
    if alone:  # or gloo goes by the host's name, which a laptop or a container may not resolve
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    sys.stdout.flush()
    try:
        run(parse_args([*alone, f"--nproc-per-node={processes}", "-m", module, *arguments]))
    except SignalException:
        raise Paused(
            "the training processes were stopped. Run the same command to resume."
        ) from None
    except (torch.distributed.DistError, RendezvousError) as error:
        raise StageworkError(
            f"the nodes could not meet ({str(error).splitlines()[0]}). Check PET_MASTER_ADDR and "
            "PET_MASTER_PORT, and that every node runs the train stage."
        ) from None
    except ChildFailedError as error:
        codes = {rank: failure.exitcode for rank, failure in error.failures.items()}
        if Paused.exit_code in codes.values():
            raise SystemExit(Paused.exit_code) from None
        rank = error.get_first_failure()[0]
        raise StageworkError(
            f"training process {rank} ended with code {codes[rank]}, so the others were stopped. "
            "Its error, if any, is above. The last checkpoint is kept."
        ) from None
