"""Makes boto3's clients from a block's config, for whatever talks to AWS."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

CREDENTIAL_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
AWS_KEYS = ("aws_region", *CREDENTIAL_KEYS)


class Patience(NamedTuple):
    connect_timeout: float
    read_timeout: float
    attempts: int


def aws_client(
    service: str,
    config: Mapping[str, str],
    patience: Patience,
    identity: tuple[str, str] | None = None,
    **options: Any,
) -> Any:
    """Returns a client with the config's credentials, or else with those that AWS's own chain finds.

    It blocks: the import is slow, and finding credentials may take a call. `identity` is the paths of a
    client certificate and its key, and `options` are those of boto3's `client`.
    """
    import boto3
    import botocore.config

    given = {key: config.get(key, "").strip() or None for key in AWS_KEYS}
    session = boto3.Session(**{key: given[key] for key in CREDENTIAL_KEYS})
    # Go's SDK reads AWS_REGION, and boto3 does not.
    region = given["aws_region"] or os.environ.get("AWS_REGION") or session.region_name or "us-east-1"
    settings = botocore.config.Config(
        connect_timeout=patience.connect_timeout,
        read_timeout=patience.read_timeout,
        retries={"mode": "standard", "total_max_attempts": patience.attempts},
        client_cert=identity,
    )
    return session.client(service, region, config=settings, **options)
