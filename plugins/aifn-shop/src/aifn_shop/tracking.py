"""An async tool that takes its time, and stops when it is asked to."""

import asyncio
from typing import Annotated

from pydantic import Field

import aifn

STAGES = ("picked", "packed", "in transit", "out for delivery", "delivered")


@aifn.tool(read_only=True)
async def simulate_delivery(
    cancellation: aifn.CancellationToken,
    seconds_per_stage: Annotated[float, Field(ge=0, le=60)] = 0.2,
) -> list[str]:
    """Play through the stages of a delivery, and list them.

    Args:
        seconds_per_stage: How long each stage takes.
    """
    passed = []
    for stage in STAGES:
        # A waiting tool is cancelled where it waits. The token is for deciding not to go on.
        if cancellation.cancelled:
            break
        await asyncio.sleep(seconds_per_stage)
        passed.append(stage)
    return passed
