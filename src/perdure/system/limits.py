"""Every stated limit. docs/guarantees.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB

NAME_CHARS = 512  # agent names, scopes, keys, threads, speakers
INTENT_CHARS = 4_000
TEXT_CHARS = 32_000  # a memory or a goal
PASSAGE_CHARS = 1_000  # with one vector: about the 256 tokens that a small model reads
QUOTE_CHARS = 1_000
VALUE_CHARS = 64 * KIB  # a check, a memory's value or its meta, as JSON
RESULT_CHARS = MIB
ENTRY_BYTES = 32 * MIB  # a message of a transcript or a session, as JSON
NESTING = 64
NODES = 2_000_000  # values in one checked document, with YAML aliases expanded
LIST_ITEMS = 100  # checks on one action or goal; ids in one `because`
IDENTITY_CHARS = 8_000
MESSAGE_CHARS = 2_000  # a message or a handover's note, which a briefing shows whole
VERSIONS_KEPT = 100  # of a state document or a handover
SECONDS = 10 * 366 * 86_400

TASK_BYTES = MIB
TASK_STEPS = 1_000

PAGES = 100  # of one answer that an http check follows
READ_BYTES = 16 * MIB
YAML_BYTES = 512 * KIB  # the parser is pure Python
SOURCE_BYTES = MIB  # a file that is parsed for its symbols
NOTES_BYTES = MIB
SQL_ROWS = 10_000
WALKED_FILES = 200_000  # one tree, or one check's pins
EXCERPT_CHARS = 200
FACT_CHARS = 4_000

BUNDLE_BYTES = 16 * 1024 * MIB
BUNDLE_LINE_BYTES = 64 * MIB
CHECKPOINT_FILE_BYTES = 100 * MIB
CHECKPOINT_BYTES = 2048 * MIB

PACKET_ITEMS = 200
PACKET_ROWS = 1_000
BROWSER_FILE_BYTES = 20 * MIB  # an upload or a download
OBSERVATION_SECONDS = 300.0

READ_SECONDS = 10.0
CHECK_COMMAND_SECONDS = 300.0
COMMAND_SECONDS = 3_600.0
SERVER_SECONDS = 60.0  # for an MCP server's start, for one of its answers, or between two reports of progress
MESSAGE_BYTES = 64 * MIB
IN_FLIGHT_SECONDS = 10
APPROVAL_SECONDS = 86_400.0
TURN_SECONDS = 6 * 3_600.0  # waiting for another tick of the same agent

OUTPUT_BYTES = MIB  # an attempt's log
RESULT_OUTPUT_BYTES = 16 * KIB  # the end of each stream, kept in the result
