"""How a case is answered: it must not pass because what it rules out was too small to see."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.check.assertions import Expectations
from vlmcli.procedures import choosing
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.zoom.intent import Intent, Scope
from vlmcli.procedures.zoom.look import answer_from, intent_for, look, searches_for
from vlmcli.record import Record
from vlmcli.session.request import Request


@dataclass(frozen=True)
class ThoroughLook:
    expectations: Expectations

    def __call__(self, asker: Asker, request: Request) -> Record:
        return choosing.answer(asker, request, self._look)

    def _look(self, asker: Asker, request: Request) -> Record:
        expected, fit, asked = self.expectations, request.settings.fit, intent_for(request)
        is_sought = expected.is_absence and asked.scope is Scope.DETAIL
        # The sweep below covers all that a search would, unless the search would accept weaker evidence.
        is_one_look = is_sought and fit == "auto" and not asked.is_presumed
        record = asker.answer(request) if is_one_look else look(asker, request)
        if record.tiles or fit not in ("auto", "zoom") or expected.mismatches(record):
            return record
        # An answer that does not mention something proves nothing if the model could not see it.
        sought = [asked] * is_sought
        sought += [Intent(Scope.DETAIL, f"Is there a {words}?", words, is_read=True) for words in expected.not_contains]
        for picture, search in searches_for(asker, request).items() if sought else ():
            for intent in sought:
                for box in search.sweep(intent):
                    closer = answer_from(asker, request, {picture: box})
                    if any(intent is asked or one.assertion == "not_contains" for one in expected.mismatches(closer)):
                        return closer
        return record
