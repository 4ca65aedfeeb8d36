"""What the server's routes share: the session of the flight that a request is about."""

from typing import Annotated

import fastapi
from fastapi import Request

from agriuq.labelling.app.season_session import SeasonSession
from agriuq.labelling.app.session import Session


def _shown_session(request: Request) -> Session:
    """Return the session of the flight that a request names."""
    served: Session | SeasonSession = request.app.state.session
    return served.shown(request.query_params.get("flight"))


Shown = Annotated[Session, fastapi.Depends(_shown_session)]
