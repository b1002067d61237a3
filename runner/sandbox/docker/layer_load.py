"""Makes an image from a parent and one new layer with `docker load`, which skips the layers that it has."""

import hashlib
import json
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from docker.errors import APIError

from runner.sandbox.archive import Member, Upload, append
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import FULL_NAME_PREFIX
from runner.sandbox.docker.owner import IMAGE_LABEL
from runner.sandbox.manifest import sha256
from runner.sandbox.model import scope
from runner.task.tree import Entry

_MEDIA_TYPE = "application/vnd.oci.image.{}"


@dataclass(frozen=True)
class Layer:
    """Names the tar file of a layer, and its id."""

    file: Path
    id: str


@contextmanager
def layer_of(members: Iterable[Member]) -> Iterator[Layer]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "layer.tar")
        with tarfile.open(file, "w", encoding="utf-8") as tar:
            for member, content in members:
                # Extended attributes stay, because they hold a program's capabilities.
                attributes = {key: value for key, value in member.pax_headers.items() if "xattr" in key}
                append(tar, member, content, attributes)
        with file.open("rb") as written:
            layer_id = f"sha256:{sha256(written)}"
        yield Layer(file, layer_id)


def load_layer(
    engine: Engine,
    parent: str,
    layer: Layer,
    name: str,
    comment: str = "",
    parent_manifest: Mapping[str, Any] | None = None,
) -> bool:
    """Makes the image `name`, or returns False if that is refused. containerd needs the parent's manifest."""
    description = engine.inspect_image(parent) or {}
    layer_ids = [*description["RootFS"]["Layers"], layer.id]
    labels = (description["Config"].get("Labels") or {}) | {IMAGE_LABEL: scope()}
    config = {
        "architecture": description["Architecture"],
        "os": description["Os"],
        "created": datetime.now(UTC).isoformat(),
        "comment": comment,
        "config": description["Config"] | {"Entrypoint": [], "Cmd": ["sh"], "Labels": labels},
        "rootfs": {"type": "layers", "diff_ids": layer_ids},
    }
    if parent_manifest:
        upload = _oci_archive(config, parent_manifest["layers"], layer, name)
    else:
        # Every layer needs a file's name, but the engine opens only that of the layer which it lacks.
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"] * len(layer_ids)}]
        upload = Upload().file("config.json", json.dumps(config)).file("manifest.json", json.dumps(manifest))
        upload.entry("layer.tar", Entry(layer.file))
    with engine.calling("load an image", timeout="long") as api, suppress(APIError):
        # The load is finished once all of its progress messages have been read.
        if any("error" in str(event).lower() for event in list(api.load_image(upload.chunks()))):
            return False
    return engine.has_image(name)


def _oci_archive(config: Mapping[str, Any], parent_layers: list[Any], layer: Layer, name: str) -> Upload:
    """Returns an archive in the OCI layout, without the parent's layers. The engine has those already."""
    upload = Upload().file("oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}))

    def add(kind: str, blob_id: str, entry: Entry) -> dict[str, Any]:
        upload.entry(f"blobs/{blob_id.replace(':', '/')}", entry)
        return {"mediaType": _MEDIA_TYPE.format(kind), "digest": blob_id, "size": entry.size}

    def add_json(kind: str, value: object) -> dict[str, Any]:
        data = json.dumps(value).encode()
        return add(f"{kind}.v1+json", f"sha256:{hashlib.sha256(data).hexdigest()}", Entry(data))

    manifest = {
        "schemaVersion": 2,
        "mediaType": _MEDIA_TYPE.format("manifest.v1+json"),
        "config": add_json("config", config),
        "layers": [*parent_layers, add("layer.v1.tar", layer.id, Entry(layer.file))],
    }
    names = {"annotations": {"io.containerd.image.name": FULL_NAME_PREFIX + name}}
    index = {"schemaVersion": 2, "manifests": [add_json("manifest", manifest) | names]}
    return upload.file("index.json", json.dumps(index))
