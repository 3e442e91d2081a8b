"""What vlmcli chose for a batch where the user did not. A batch keeps the choices that it began with."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from vlmcli.batch.results.file import Results
from vlmcli.batch.results.stored import NotResultsError
from vlmcli.procedures.keywords import KEYWORDS_TASK
from vlmcli.settings import BINDING_SETTINGS, Settings
from vlmcli.settings.recipes import recipe_for
from vlmcli.settings.tasks import task_prompt

# What a stored fingerprint means by leaving these out. For any other setting, that is its default.
UNNAMED_SETTINGS: dict[str, Any] = {"fit": "shrink", "text_layer": "off"}


@dataclass(frozen=True)
class BatchRecipe:
    """A record's `batch.recipe`. Records without one were made with none of this."""

    settings: dict[str, Any] = field(default_factory=dict)
    prompts: dict[str, str] = field(default_factory=dict)  # A task's general prompt, and the model's own for it.
    keywords: str | None = None  # The prompt whose answers are made a clean list.

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def applied(self, settings: Settings) -> Settings:
        """`settings` with these choices in place of those of today's recipe."""
        return replace(without_recipe(settings).updated(self.settings), given=settings.given)


def as_begun(settings: Settings, resumed: Results | None) -> Settings:
    """Stored results that name no `fit` or `text_layer` resume as they were made, unless the user sets those."""
    stored = _stored(resumed) if resumed else None
    if stored is None:
        return settings
    named = stored["settings"].keys() | settings.given
    return replace(settings, **{name: value for name, value in UNNAMED_SETTINGS.items() if name not in named})


def without_recipe(settings: Settings) -> Settings:
    """Only what the user set."""
    usual = Settings()
    names = recipe_for(settings.model).settings.keys() - settings.given
    return replace(settings, **{name: getattr(usual, name) for name in names})


def recipe_of(settings: Settings, tasks: Sequence[str], resumed: Results | None) -> BatchRecipe:
    """That of the stored answers, or else today's. What the user now sets otherwise is left out, and then differs."""
    if batch := _stored(resumed) if resumed else None:
        stored = batch.get("recipe", {})
        chosen = {name: value for name, value in stored.get("settings", {}).items() if name not in settings.given}
        return BatchRecipe(chosen, stored.get("prompts", {}), stored.get("keywords"))
    own = without_recipe(settings)
    chosen = {name: value for name in BINDING_SETTINGS if (value := getattr(settings, name)) != getattr(own, name)}
    prompts = {task_prompt(task): task_prompt(task, settings.model) for task in tasks}
    wants_keywords = KEYWORDS_TASK in (task.strip().lower() for task in tasks) and not settings.is_shaped
    return BatchRecipe(
        json.loads(json.dumps(chosen)),
        {general: own for general, own in prompts.items() if own != general},
        task_prompt(KEYWORDS_TASK, settings.model) if wants_keywords and settings.fit != "tile" else None,
    )


def _stored(results: Results) -> dict[str, Any] | None:
    with suppress(NotResultsError), closing(results.rows()) as rows:  # Resuming refuses it, with its own message.
        for _, record in rows:
            if record and record.error is None:
                return record.batch
    return None
