"""Defines what an audit reports. The names and the order of the fields are those of its JSON."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class BrokenLink:
    """Describes a link in a Markdown file whose target does not exist."""

    source: str
    line: int
    target: str


@dataclass(frozen=True)
class UnresolvedRelation:
    """Describes a metadata field, such as `related`, that names something which does not exist."""

    source: str
    field: str
    target: str


@dataclass(frozen=True)
class MetadataAdoption:
    """Counts how many files of one group have metadata."""

    files: int
    with_metadata: int
    # This maps each metadata field to the number of files that have it, the commonest first.
    fields: dict[str, int]


@dataclass(frozen=True)
class Audit:
    """Holds all that the audit of one folder found. Paths are relative to `root`."""

    root: str
    files: int
    tasks: list[str]
    # This maps each `id` to the files that declare it.
    identifiers: dict[str, list[str]]

    # Any of these fails the audit.
    case_collisions: list[list[str]]
    duplicate_identifiers: dict[str, list[str]]
    broken_links: list[BrokenLink]
    index_disagreements: list[str]

    # These are only reported.
    metadata_adoption: dict[str, MetadataAdoption]
    unresolved_relations: list[UnresolvedRelation]
    # This has a message for each file that could not be read.
    unread: list[str]

    @property
    def problems(self) -> list[str]:
        """Returns a message for each finding that fails the audit."""
        problems = []
        for paths in self.case_collisions:
            problems.append(f"{' and '.join(paths)} differ only by case. Rename one.")
        for name, paths in self.duplicate_identifiers.items():
            problems.append(f"the identifier {name} is used by {' and '.join(paths)}. Change one.")
        for link in self.broken_links:
            problems.append(f"{link.source}:{link.line}: the link to {link.target} is broken.")
        return problems + self.index_disagreements

    @property
    def notes(self) -> list[str]:
        """Returns a message for each finding that does not fail the audit."""
        unresolved = [
            f"{relation.source}: `{relation.field}` names {relation.target}, "
            "which is no identifier, task or file."
            for relation in self.unresolved_relations
        ]
        return unresolved + self.unread

    def as_json(self) -> dict[str, object]:
        return {"passed": not self.problems, "problems": self.problems} | asdict(self)
