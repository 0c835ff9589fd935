"""The only way to write an action's row. It is a module of its own so that import-linter can say who may use it."""

from perdure.store.tables import actions
from perdure.store.tables.table import Table

save = Table("actions", "action", actions.ActionRow, as_json=actions.JSON_COLUMNS).save
