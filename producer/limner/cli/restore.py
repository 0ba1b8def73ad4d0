import sys
from typing import TYPE_CHECKING

import typer

from limner.cli.connecting import run_with_backend
from limner.cli.options import AsJson
from limner.cli.terminal import print_json

if TYPE_CHECKING:
    from limner_shared.upkeep.restoring import Restored

_NOT_RESTORABLE = """\
The journal does not hold these, so if Redis lost them they are gone:
  jobs, idempotency keys, events   submit unfinished work again
  API keys, console sessions       `limner keys create`
  webhook secrets                  `limner webhooks secret`, then update each receiver
  settings changed while running   set tool settings, pool limits and pauses again"""


def restore(as_json: AsJson = False) -> None:
    """Rebuild the library and the ledger's totals from the bucket's journal. Safe to repeat, with workers running."""
    from limner_shared.upkeep import restoring

    restored = run_with_backend(restoring.restore)
    if as_json:
        print_json(restored)
    elif restored.epochs:
        print(_summary(restored))
    problems = _problems(restored)
    for problem in problems:
        print(f"limner: {problem}", file=sys.stderr)
    if problems:
        raise typer.Exit(1)


def _summary(restored: "Restored") -> str:
    return (
        f"Library: {restored.assets:,} assets in the journal, {restored.assets_added:,} restored, "
        f"{restored.assets_corrected:,} brought up to date or removed.\n"
        f"Ledger: {restored.ledger_rows:,} calls in the journal, "
        f"{restored.totals_corrected:,} spend and budget totals corrected.\n{_NOT_RESTORABLE}"
    )


def _problems(restored: "Restored") -> list[str]:
    if not restored.epochs:
        return ["the bucket has no journal, so nothing was restored. Check [storage] endpoint and bucket"]
    problems = [f"{key} is damaged. Its readable lines were restored" for key in restored.damaged_batches]
    if restored.journal_incomplete:
        problems.append("Redis has billed calls that the journal lacks, so no total was lowered. Was journal/ pruned?")
    return problems
