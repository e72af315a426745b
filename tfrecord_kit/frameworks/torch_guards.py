"""Stops Accelerate and Lightning where they would train wrongly on these batches, in silence."""

import gc
import inspect
import sys
import traceback

from tfrecord_kit.errors import OptionError


def check_schedulers() -> None:
    """Refuses a scheduler that Accelerate steps once for each rank.

    That suits a length taken from a loader which `prepare` has yet to divide. Ours never had that
    length, and nothing tells whether the user has made up for it.
    """
    accelerate = sys.modules.get("accelerate")
    if not (accelerate and accelerate.state.is_initialized()):
        return
    if (ranks := accelerate.PartialState().num_processes) == 1:
        return
    kind = accelerate.scheduler.AcceleratedScheduler
    for each in gc.get_referrers(kind):  # Accelerate tells a loader nothing of its schedulers.
        if type(each) is kind and each.step_with_optimizer and not each.split_batches:
            raise OptionError(
                f"Accelerate would step its scheduler {ranks} times for each batch, so a schedule "
                "sized from len(loader) would end early. The ranks already split each batch, so "
                "use Accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True)), "
                "and don't multiply the schedule's length by the ranks."
            )


def batches_before_resuming() -> int:
    """How many batches the checkpoint had, if Lightning is opening its loader to resume one.

    It tells a plain DataLoader nothing, so only the stack, which a fork keeps, can show that.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "setup_data" and module.endswith(".loops.fit_loop"):
            loop = frame.f_locals["self"]
            return int(loop.total_batch_idx) + 1 if loop.trainer.ckpt_path else 0
    return 0
