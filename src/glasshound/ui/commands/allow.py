"""/allow: list and edit the allow, deny and ask rules."""

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_text, update_config_text
from glasshound.engine.session import Session
from glasshound.permissions.active_rules import ActiveRestrictions
from glasshound.permissions.allow_rules import RESTRICTION_KINDS, AllowRules, rules_file
from glasshound.ui.commands.frontend import Choice, Frontend


async def run_slash(frontend: Frontend, text: str) -> None:
    rules = AllowRules(frontend.session.folder)
    verb, _, rule = text.partition(" ")
    match verb.lower():
        case "add" if rule:
            rules.add(rule)
        case "remove" if rule:
            rules.remove(rule)
        case "remove" if existing := rules.all():
            choices = [Choice(one, one) for one in existing]
            for chosen in await frontend.choose_many(frontend.translate("commands.which_rules"), choices):
                rules.remove(chosen)
        case "edit" if not rule:
            before = read_config_text(rules_file()) or f"[{frontend.session.folder}]\n"
            if (after := (await frontend.edit(before)).rstrip("\n") + "\n") != before:
                update_config_text(rules_file(), lambda _: after)
        case "" | "list" | "remove":
            pass
        case _:
            raise GlasshoundError("commands.usage", usage="/allow [add RULE | remove [RULE] | edit]")
    options = frontend.session.config.options
    allowed = [*rules.allowing(), *(f"{rule}  (--allow)" for rule in options.allow)]
    frontend.show_message("commands.rules" if allowed else "commands.no_rules")
    frontend.table([(rule,) for rule in allowed])
    restrictions = ActiveRestrictions(frontend.session.folder, options.origin, options.constraints.deny).all()
    for kind in RESTRICTION_KINDS:
        if rows := [(one.rule.removeprefix(f"{kind} "), str(one.file)) for one in restrictions if one.kind == kind]:
            frontend.show_message(f"commands.rules_{kind}")
            frontend.table(rows)


def complete(session: Session, before: list[str]) -> list[str]:
    if before == ["remove"]:
        return AllowRules(session.folder).all()
    if before == ["add"]:
        return ["run", "edit", "read", "visit", "tool", "deny", "ask"]
    return [] if before else ["add", "remove", "edit"]
