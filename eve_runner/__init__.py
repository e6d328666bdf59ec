"""Quantization studies and activation experiments, run into a store. Each command of `eve` is one call here.

Names are imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eve_runner.api import audit, compare, export, inspect, plan, reproduce, run, try_study, validate
    from eve_runner.errors import AuditFailed, EveError, Refused, ReleaseRefused, SpecError
    from eve_runner.experiment.session import Session
    from eve_runner.publishing import (
        attest_review,
        attest_tests,
        check_release,
        write_archive,
        write_release,
        write_report,
    )
    from eve_runner.shipped import examples, write_example
    from eve_runner.study.loading import load_model
    from eve_runner.tokenization import tokenize_data, tokenize_text

_MODULES = {
    "api": "audit compare export inspect plan reproduce run try_study validate",
    "errors": "AuditFailed EveError Refused ReleaseRefused SpecError",
    "experiment.session": "Session",
    "publishing": "attest_review attest_tests check_release write_archive write_release write_report",
    "shipped": "examples write_example",
    "study.loading": "load_model",
    "tokenization": "tokenize_data tokenize_text",
}

__all__ = [
    "AuditFailed",
    "EveError",
    "Refused",
    "ReleaseRefused",
    "Session",
    "SpecError",
    "attest_review",
    "attest_tests",
    "audit",
    "check_release",
    "compare",
    "examples",
    "export",
    "inspect",
    "load_model",
    "plan",
    "reproduce",
    "run",
    "tokenize_data",
    "tokenize_text",
    "try_study",
    "validate",
    "write_archive",
    "write_example",
    "write_release",
    "write_report",
]

if not TYPE_CHECKING:  # Otherwise a misspelt name would pass the type checker.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"eve_runner.{module}"), name)
        raise AttributeError(f"module 'eve_runner' has no attribute {name!r}")
