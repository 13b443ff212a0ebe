"""Works on parts in worker processes. Each worker writes its own files, so only small records come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from prep_assets.annotate.progress import OnProgress
from prep_assets.backends.cores import default_workers
from prep_assets.backends.overlap import Overlapping
from prep_assets.backends.processes import preload, unordered_map
from prep_assets.engine.part import Task, failed
from prep_assets.engine.prefetch import share_of_worker
from prep_assets.errors import PrepError
from prep_assets.kinds.building import is_importable, steps_of
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import PartRecord

Outcome = PartRecord | PrepError
Work = Callable[[Task], Overlapping[Outcome]]


def run_steps(tasks: Sequence[Task], workers: int | None, progress: OnProgress | None = None) -> dict[str, PrepError]:
    """Run the steps of the tasks whose kinds have any, and set each plan's `ran`.

    Returns the error of each part that failed, by its build key. Wrong settings and a lost lease raise.
    """
    errors = {}
    for steps, group in groupby((task for task in tasks if not task.plan.archived), lambda task: steps_of(task.kind)):
        if not steps:
            continue
        from prep_assets.annotate.stage import PartFiles, annotate

        own = list(group)
        parts = [
            PartFiles(
                steps,
                task.sources,
                task.plan.part.input_bytes,
                task.plan.ledger_paths,
                task.kind.options.path,
                task.force,
                task.excluded,
                task.plan.ran,
            )
            for task in own
        ]
        count = (workers or default_workers()) if all(is_importable(task.kind) for task in own) else 1
        is_remote = any(task.is_remote for task in own)
        annotate(own[0].store, parts, count, is_remote=is_remote, lease=own[0].lease, progress=progress)
        for task, files in zip(own, parts, strict=True):
            if files.error:
                errors[task.plan.key] = failed(task, files.error)
    return errors


def run_tasks(work: Work, tasks: Sequence[Task], workers: int | None) -> Iterator[tuple[Task, Outcome]]:
    """Yield each task with its outcome, as it ends. One worker means this process.

    None means one for each core or, with S3, two: not every kind's transfers can be made ahead.
    """
    workers = workers or default_workers() * (2 if any(task.is_remote for task in tasks) else 1)
    if min(workers, len(tasks)) <= 1 or not all(is_importable(task.kind) for task in tasks):
        yield from unordered_map(work, tasks, 1, _killed, lambda task: _share(task) if task.is_remote else 1)
        return
    modules = {type(each).__module__ for task in tasks for each in (task.kind, task.kind.root, task.store.root)}
    preload([__name__, "prep_assets.kinds.gather", *modules])
    run = partial(_run_excluding, work, {task.plan.bundle: task.excluded for task in tasks})
    yield from unordered_map(run, (replace(task, excluded=Exclusions()) for task in tasks), workers, _killed, _share)


def _share(task: Task) -> float:
    try:
        return share_of_worker(task.kind, task.plan.part)
    except Exception:  # Building meets the same fault of the kind, and fails this part alone.
        return 1


def _run_excluding(work: Work, excluded: dict[str, Exclusions], task: Task) -> Overlapping[Outcome]:
    """Work on a part with its bundle's excluded uids. They may be many, so a worker gets them only once."""
    return work(replace(task, excluded=excluded[task.plan.bundle]))


def _killed(task: Task) -> Outcome:
    return PrepError("Its worker was killed twice, perhaps for lack of memory. Try a lower -j.")
