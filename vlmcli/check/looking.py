"""How a case is answered: it must not pass because what it rules out was too small to see."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.check.assertions import Expectations
from vlmcli.procedures import choosing
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.zoom.intent import Intent, Scope
from vlmcli.procedures.zoom.look import answer_from, look, searches_for
from vlmcli.record import Record
from vlmcli.session.request import Request


@dataclass(frozen=True)
class ThoroughLook:
    expectations: Expectations

    def __call__(self, asker: Asker, request: Request) -> Record:
        return choosing.answer(asker, request, self._look)

    def _look(self, asker: Asker, request: Request) -> Record:
        expected = self.expectations
        record = look(asker, request, thorough=expected.is_absence)
        if record.tiles or request.settings.fit == "shrink" or expected.mismatches(record):
            return record
        # An answer that does not mention something proves nothing if the model could not see it.
        for picture, search in searches_for(asker, request).items() if expected.not_contains else ():
            for words in expected.not_contains:
                intent = Intent(Scope.DETAIL, f"Is there a {words}?", words, is_read=True)
                if box := search.locate(intent, thorough=True):
                    closer = answer_from(asker, request, {picture: box})
                    if any(one.assertion == "not_contains" for one in expected.mismatches(closer)):
                        return closer
        return record
