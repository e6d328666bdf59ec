from .api.runs import (
    compare as compare,
    export as export,
    inspect as inspect,
    plan as plan,
    run as run,
    validate as validate,
)
from .api.trying import try_study as try_study
from .api.checking import audit as audit, reproduce as reproduce
from .errors import (
    AuditFailed as AuditFailed,
    EveError as EveError,
    Refused as Refused,
    ReleaseRefused as ReleaseRefused,
    SpecError as SpecError,
)
from .experiment.session import Session as Session
from .api.publishing import (
    attest_review as attest_review,
    attest_tests as attest_tests,
    check_release as check_release,
    write_archive as write_archive,
    write_release as write_release,
    write_report as write_report,
)
from .api.shipped import examples as examples, write_example as write_example
from .study.export.loading import load_model as load_model
from .api.tokenization import tokenize_data as tokenize_data, tokenize_text as tokenize_text

# For a plugin's kind of run
from .graph.executor import Executor as Executor
from .graph.step import Job as Job, Step as Step
from .graph.trace import Trace as Trace
from .inputs.model import pin_model as pin_model
from .inputs.pins import Source as Source, pin_file as pin_file
from .runs.audit.auditor import Auditor as Auditor
from .runs.audit.findings import AuditReport as AuditReport, Finding as Finding
from .runs.checks import require as require
from .runs.compare import compare_runs as compare_runs
from .runs.document import (
    Figure as Figure,
    Heading as Heading,
    Paragraph as Paragraph,
    ReportBody as ReportBody,
    ResultTable as ResultTable,
)
from .runs.kind import (
    DecodedCandidate as DecodedCandidate,
    Repetition as Repetition,
    Resolved as Resolved,
    RunKind as RunKind,
    Weights as Weights,
)
from .runs.outcomes import (
    Comparison as Comparison,
    Export as Export,
    Plan as Plan,
    PlannedStep as PlannedStep,
    Reproduction as Reproduction,
    Run as Run,
    Validation as Validation,
)
from .runs.pipeline.kind import pipeline_kind as pipeline_kind
from .runs.pipeline.records import Pipeline as Pipeline, PipelineSpec as PipelineSpec
from .runs.provenance import put_provenance as put_provenance
from .runs.receipt import Receipt as Receipt, load_receipt as load_receipt
from .runs.repeating import recorded_document as recorded_document
from .runs.running import executor_for as executor_for, put_run as put_run
from .runs.secrets import Privacy as Privacy
from .spec.reading import SpecDocument as SpecDocument, convert as convert
from .spec.tables import Hardware as Hardware, Header as Header, ModelTable as ModelTable, Table as Table
