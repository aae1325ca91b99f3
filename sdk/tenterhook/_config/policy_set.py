"""What a process runs: the hooks file, the policies of the config file, and the revision that names them together."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import entry_points

from tenterhook import policies
from tenterhook._config.known_orgs import NAME as KNOWN_ORGS
from tenterhook._config.known_orgs import orgs_in, refusing_others
from tenterhook._config.loader import as_config_error, load_hooks
from tenterhook._config.text_files import TextFile
from tenterhook._config.toml_file import PolicyTable, place_in, read_policies, settings_as_written
from tenterhook._model.names import suggest
from tenterhook._registry.hook_set import HookSet, UsedPolicy
from tenterhook._registry.hooks import policy_hooks
from tenterhook._registry.policy import Policy
from tenterhook._registry.variants import OrgError
from tenterhook.errors import ConfigError

ENTRY_POINTS = "tenterhook.policies"


@dataclass(frozen=True)
class PolicySet:
    own: HookSet
    """Those of the hooks file, which is loaded once."""
    own_source: str
    hook_set: HookSet
    """All of them."""
    parts: tuple[HookSet, ...] = ()
    """One for each policy."""
    known_orgs: tuple[str, ...] | None = None
    """From a flag or a variable. Otherwise they are the file's, and follow it."""

    @property
    def revision(self) -> str:
        return self.hook_set.revision or ""

    def with_policies(self, built: list[tuple[PolicyTable, HookSet]], file: TextFile | None) -> "PolicySet":
        in_file = _known_orgs_in(file)
        # Neither comments, line ends nor where the files lie count, so every host arrives at the same one.
        digest = _digest([self.own_source, [table.keys for table, _ in built], *([in_file] if in_file else [])])[:12]
        hook_set = replace(self.own, revision="+".join(filter(None, [self.own.revision, digest])))
        if known_orgs := self.known_orgs or in_file:
            try:
                hook_set = hook_set.joined(refusing_others(known_orgs))
            except ConfigError as error:
                raise ConfigError(f"{KNOWN_ORGS}: {error}") from None
        for table, part in built:
            try:
                hook_set = hook_set.joined(part)
            except ConfigError as error:
                raise ConfigError(f"{table.place()}: {error}") from None
        return replace(self, hook_set=hook_set, parts=tuple(part for _, part in built))


def load_policy_set(hooks: str | None, config: TextFile | None, known_orgs: tuple[str, ...] | None = None) -> PolicySet:
    tables = read_policies(config) if config else []
    in_file = _known_orgs_in(config)
    if not (hooks or tables or known_orgs or in_file):
        raise ConfigError(
            "say where the hooks are, with --hooks FILE_OR_MODULE[:NAME], or give a --config with a [[policy]]; "
            "`tenterhook init` writes both"
        )
    own, source = load_hooks(hooks) if hooks else (HookSet(), "")
    built = list(filter(None, build_each(tables, [find_policy(each) for each in tables])))
    overriding = None if known_orgs == in_file else known_orgs
    return PolicySet(own, source, own, known_orgs=overriding).with_policies(built, config)


def _known_orgs_in(file: TextFile | None) -> tuple[str, ...] | None:
    if file is None or (written := settings_as_written(file).get(KNOWN_ORGS)) is None:
        return None
    try:
        return orgs_in(written)
    except ConfigError as error:
        raise ConfigError(f"{place_in(file, KNOWN_ORGS)}: {KNOWN_ORGS}: {error}") from None


def _digest(keys: object) -> str:
    """In pieces, since one call of `json.dumps` would keep every other thread waiting until it ended."""
    digest = hashlib.sha256()
    for piece in json.JSONEncoder(sort_keys=True, default=str).iterencode(keys):
        digest.update(piece.encode())
    return digest.hexdigest()


def find_policy(table: PolicyTable) -> Policy:
    """A built-in one, or a plug-in's, which this imports."""
    use = table.keys.get("use")
    if use in policies.__all__:
        built_in: Policy = getattr(policies, str(use))
        return built_in
    offered = entry_points(group=ENTRY_POINTS)
    choices = [*policies.__all__, *sorted(offered.names)]
    if not isinstance(use, str):
        raise ConfigError(f'{table.place("use")}: a policy needs use = "NAME"; {suggest("", choices)}')
    found = list(offered.select(name=use))
    if not found:
        raise ConfigError(f"{table.place('use')}: unknown policy {use!r}; {suggest(use, choices)}")
    if len({each.value for each in found}) > 1:
        raise ConfigError(f"{table.place('use')}: {' and '.join(each.value for each in found)} both offer {use!r}")
    try:
        plug_in: Policy = found[0].load()
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{table.place('use')}: {use}: {as_config_error(error, found[0].value)}") from None
    return plug_in


def build_each(
    tables: list[PolicyTable], found: list[Policy], earlier: Sequence[UsedPolicy] = ()
) -> Iterator[tuple[PolicyTable, HookSet] | None]:
    """In small steps, so that a reload can serve calls in between. No name depends on a table's position."""
    names = [table.keys.get("name", table.keys["use"]) for table in tables]
    for table, policy, name in zip(tables, found, names, strict=True):
        is_shared = names.count(name) > 1
        if is_shared and "name" in table.keys:
            raise ConfigError(f"{table.place('name')}: another policy is named {name!r} too")
        if is_shared:
            name += "-" + _digest({key: value for key, value in table.keys.items() if key != "per_org"})[:6]
        for part in _build(table, policy, name, earlier):
            if part is None:
                yield None
        assert part
        # That name changes with any edit, which would orphan stored retries and counts.
        if is_shared and (part.counters or part.queued):
            raise ConfigError(
                f'{table.place()}: there are several {table.keys["use"]} policies, so give this one a name = "..."; '
                "it is stored with retries and counts"
            )
        yield table, part


def _build(table: PolicyTable, policy: Policy, name: str, earlier: Sequence[UsedPolicy]) -> Iterator[HookSet | None]:
    settings = {key: value for key, value in table.keys.items() if key != "use"} | {"name": name}
    try:
        yield from policy_hooks(policy, settings, table.file.path.parent, earlier)
        return
    except OrgError as error:
        place, cause = table.place_of_org(error.org, error.cause), ConfigError(error)
    except ConfigError as error:
        place, cause = table.place_of_message(str(error)), error
    except (Exception, SystemExit) as error:
        place, cause = table.place(), as_config_error(error, "its code")
    raise ConfigError(f"{place}: {table.keys['use']} policy: {cause}")
