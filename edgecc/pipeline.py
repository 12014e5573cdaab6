"""The stages of a compilation, in order."""

import tempfile
from pathlib import Path

from .graph.interface_batch import save_onnx
from .job import Data, Job, prepare
from .options import Options
from .output import OutputFolder
from .progress import stage
from .quality.accuracy import Accuracy
from .report.assemble import assemble
from .report.schema import GRAPH_FILE, Report
from .search.outlook import Outlook
from .search.strategy import Search
from .search.workbench import Attempt, Workbench


def compile_model(model_path: Path, options: Options, data: Data, eval_data: Data, output: Path) -> Report:
    inputs = (model_path, Path(options.target), options.classes, data, eval_data)
    folder = OutputFolder(output, [each for each in inputs if isinstance(each, Path) and each.exists()])
    with stage("Loading"):
        job = prepare(model_path, options, data, eval_data)
    folder.protect(job.source.files)
    outlook = Outlook(job)
    if outlook.hopeless:
        job = job.hurried()

    with folder.staging() as staged, tempfile.TemporaryDirectory(dir=staged.parent) as scratch:
        workbench = Workbench(job, Path(scratch))
        search = Search(job, workbench)
        attempt, accuracy, overruled = _audited(job, search, workbench)
        verified = workbench.verify(attempt)
        report = assemble(job, outlook, search, attempt, accuracy, verified, workbench.source_cost, overruled)

        for file in list(attempt.path.parent.iterdir()):
            file.rename(staged / file.name)
        save_onnx(attempt.model, staged / GRAPH_FILE)
        return folder.publish(staged, report)


def _audited(job: Job, search: Search, workbench: Workbench) -> tuple[Attempt, Accuracy, int]:
    """The best artifact that the audit accepts, its accuracy, and how many bolder ones the audit turned down."""
    attempt, overruled = search.best(), 0
    while (accuracy := workbench.audit(attempt)).high > job.limits.max_drop and (safer := search.safer_than(attempt)):
        attempt, overruled = safer, overruled + 1
    return attempt, accuracy, overruled
