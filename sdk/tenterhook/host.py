"""What a host of the engine needs beyond the public names: the front end, the worker and the command line.

They reach the SDK through this module alone, and are released with it. It is not part of the public API, so it may
change in any release. docs/contributing.md shows how a host uses it.
"""

from tenterhook._calls.model_call import ModelCall
from tenterhook._calls.points import Points
from tenterhook._calls.recorded import events_of
from tenterhook._calls.tool_call import ToolCall
from tenterhook._chat import build as chat
from tenterhook._chat.apis.anthropic import Messages
from tenterhook._chat.apis.api import Api, Entry, Native, Revision, objects, string
from tenterhook._chat.apis.completions import Completions
from tenterhook._chat.apis.parted import PartedApi
from tenterhook._chat.apis.responses import Responses, text_key
from tenterhook._chat.apis.texts import paragraphs_like
from tenterhook._chat.build import Chat
from tenterhook._chat.deltas import Reply
from tenterhook._chat.messages import ROLES, ToolUse, calls_in, member, paragraphs_of, parse_arguments, role_of, text_of
from tenterhook._chat.patching import patched
from tenterhook._chat.requests import messages_in, tools_in
from tenterhook._chat.usage import Tokens, estimated_tokens, tokens_in
from tenterhook._client.clients import HostClient
from tenterhook._client.options import ClientOptions
from tenterhook._config.known_orgs import orgs_in
from tenterhook._config.loader import as_config_error, names_a_file
from tenterhook._config.policy_set import PolicySet, build_each, find_policy, load_policy_set
from tenterhook._config.text_files import TextFile, read_text
from tenterhook._config.toml_file import place_in, read_policies, settings_as_written
from tenterhook._engine.breaker import MAX_TRACKED, OPEN_S, Breaker, Key
from tenterhook._engine.chain import Verdict
from tenterhook._engine.engine import BUDGET_S, Engine
from tenterhook._engine.event_loop import run_loop
from tenterhook._engine.lane import Lane
from tenterhook._engine.monitor import Monitor, Outcome
from tenterhook._engine.rate import Rates
from tenterhook._engine.rewrite import Encode, Rewrite
from tenterhook._engine.verdicts import AnsweredCall
from tenterhook._history.changes import Edit, Forgotten, History, size_on_wire
from tenterhook._history.receiving import fire
from tenterhook._model import tracing
from tenterhook._model.denials import as_plain_denial, clip, for_caller
from tenterhook._model.events import Header
from tenterhook._model.failures import describe, exception_text, ids_of, log, raised_at
from tenterhook._model.frozen import MAX_VALUES, derived, freeze, is_recurring, recurring
from tenterhook._model.functions import is_async
from tenterhook._model.masking import masked
from tenterhook._model.names import MAX_ID_BYTES, UUID, normal_id, suggest
from tenterhook._model.payload import Payload, fold
from tenterhook._model.points import POINTS
from tenterhook._registry.counters import MAX_REMEMBERED, MAX_TOTALS, Addition, CounterStore, Slot
from tenterhook._registry.hook import Hook
from tenterhook._registry.hook_set import HookSet
from tenterhook._registry.hooks import hook_set_of
from tenterhook._wire import MAX_MESSAGE_BYTES, answer_by, service_descriptors, structs, v0alpha1, v1
from tenterhook._wire.encodings import JSON, MSGPACK, STRUCT, payload_from, write_fields
from tenterhook._wire.generated import hook_service_pb2 as v1_messages
from tenterhook._wire.status import DETAILS_KEY, Status, status_of
from tenterhook._work.memory import MEMORY_BYTES, Memory
from tenterhook._work.work import Work, continued, digest_of
from tenterhook.policies._cost import Prices, dollars_of, import_prices, usage_of
from tenterhook.policies._quota import allowances, dollars_text, usage_estimates, window_ends
from tenterhook.policies._shared import import_libraries
