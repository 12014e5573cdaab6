"""What an artifact takes besides time."""

from pydantic import BaseModel, ConfigDict


class Footprint(BaseModel):
    model_config = ConfigDict(frozen=True)

    size_bytes: int
    ram_bytes: int
    parameters: int
    macs: int
