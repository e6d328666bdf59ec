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
