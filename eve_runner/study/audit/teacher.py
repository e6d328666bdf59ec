"""Holding to the model what a study says of it: its size, its predictions, and the text that was drawn from it."""

from collections.abc import Iterator

import torch
from msgspec.structs import replace

from eve_plugins import Array
from eve_runner.engine.kernels.heads import DENSE_ROWS, split_logits
from eve_runner.graph.executor import step_seed
from eve_runner.runs.audit.auditor import job_on
from eve_runner.runs.audit.findings import Finding, equality, gap
from eve_runner.spec.tables import Hardware
from eve_runner.study.audit.subject import AuditedStudy
from eve_runner.study.operations.batches import batch_of, batch_spans, read, window_tokens
from eve_runner.study.operations.sampling import cumulative_shares, start_token, uniform_draws
from eve_runner.study.records.findings import TEACHER
from eve_runner.study.records.protocol import WindowTerms
from eve_runner.study.records.stored import Targets, Weights


def check_weights(recorded: Weights, counted: Weights, same_dtype: bool = True) -> Iterator[Finding]:
    """Compares the weights with the model's. In another dtype only their number is the same."""
    yield Finding("parameters", "the model", abs(recorded.parameters - counted.parameters), 0)
    if same_dtype:
        yield Finding("bytes besides the targets", "the model", abs(recorded.other_bytes - counted.other_bytes), 0)
        yield equality("hashes of the targets", "the model", recorded.sha256, counted.sha256)


def check_text(subject: AuditedStudy, terms: WindowTerms) -> list[Finding]:
    """Each token must be the one that its seeded draw picks, given the tokens before it, or a tie for that."""

    def stretches(route: Hardware) -> Array:
        """Gives where each token's stretch of the cumulative shares starts and ends, as [contexts, context, 2]."""
        with job_on(subject.workspace, route, {"window": subject.run.result.windows[terms.id]}) as job:
            model, tokens, found = job.model, window_tokens(job), []
            for part in (tokens[span] for span in batch_spans(tokens)):
                before = torch.cat([torch.full_like(part[:, :1], start_token(model)), part[:, :-1]], 1)
                hidden = batch_of(model, before).finish(model)
                for rows, ids in zip(hidden.split(DENSE_ROWS), part.cpu().view(-1, 1).split(DENSE_ROWS), strict=True):
                    cumulative = torch.nn.functional.pad(cumulative_shares(model, rows), (1, 0))
                    found.append(cumulative.gather(1, torch.cat([ids, ids + 1], 1)) / cumulative[:, -1:])
            return torch.cat(found).view(*tokens.shape, 2).numpy()

    draws = uniform_draws(step_seed(subject.protocol.seed, f"sample/{terms.id}"), terms.contexts, terms.context).numpy()
    ours = stretches(subject.route)
    misses = abs(draws - draws.clip(ours[..., 0], ours[..., 1]))
    context, position = divmod(int(misses.argmax()), terms.context)
    where = f"{terms.id}, context {context}, token {position}"
    largest = Finding("sampled text follows its seed", where, float(misses.max()), subject.standard.audit)
    if largest.passed:
        return [largest]
    # A reproduction takes its text from the run before it, whose precision it does not record.
    inherited = subject.run.receipt.reproduces is not None and subject.is_single_precision
    rounding = abs(ours - stretches(replace(subject.route, dtype="bfloat16") if inherited else subject.second_route))
    # In half precision the worst rounding is so large that only the mean still tells one text from another.
    mean = Finding("sampled text follows its seed on average", terms.id, float(misses.mean()), subject.standard.audit)
    return [largest.allowing(float(rounding.max())), mean.allowing(float(rounding.mean()))]


def check_targets(subject: AuditedStudy, contexts: list[int]) -> Finding:
    """Checks the teacher's recorded predictions, which every fit and calibration score is taken against."""
    run = subject.run
    targets = subject.store.load(run.teacher.targets, Targets)

    def categories(route: Hardware) -> Array:
        """Gives the log-probabilities of the recorded ids and of the real top ones, as [positions, 2, categories]."""
        with job_on(subject.workspace, route, {"window": run.result.windows[run.protocol.calibration.id]}) as job:
            tokens, ids, found = window_tokens(job)[contexts], read(job, targets.ids)[contexts], []
            for span in batch_spans(tokens):
                hidden = batch_of(job.model, tokens[span]).finish(job.model)
                for rows, top in zip(hidden.split(DENSE_ROWS), ids[span].flatten(0, 1).split(DENSE_ROWS), strict=True):
                    scores = job.model.head.logits(rows).log_softmax(-1)
                    real = scores.topk(top.shape[1]).indices
                    found.append(torch.stack([split_logits(scores, it) for it in (top, real)], 1))
            return torch.cat(found).cpu().numpy()

    ours = categories(subject.route)
    recorded = subject.store.read_tensor(targets.categories)[contexts].flatten(0, 1).log_softmax(-1).numpy()
    off = max(gap(recorded, ours[:, column], relative=True) for column in range(2))
    finding = Finding("predictions on calibration", TEACHER, off, subject.standard.audit)
    return finding if finding.passed else finding.allowing(gap(categories(subject.second_route), ours, relative=True))
