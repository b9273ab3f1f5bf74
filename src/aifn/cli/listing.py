"""`aifn list`."""

from aifn.cli.shared import AsJson, Targets
from aifn.console.console import CommandConsole
from aifn.console.listing import entry_of, row_of


def list_tools(console: CommandConsole, targets: Targets = None, as_json: AsJson = False) -> None:
    """List tools and their parameters.

    An optional parameter ends with ?. An injected one is filled by your application or by a
    setting, and the model never sees it.

    Examples:
        aifn list billing.py
        aifn list notes --mcp 'notes=python notes.py'
    """
    host = console.host
    tools = host.tools_of(targets or host.settings.tools)
    if not targets:
        listed = {tool.target for tool in tools}
        tools += [tool for tool in host.installed_tools() if tool.target not in listed]
    rows = [row_of(built) for built in host.own_scope.build(tools)]
    if as_json:
        console.show(rows)
        return
    if rows:
        console.terminal.print_rich(*map(entry_of, rows))
    else:
        console.terminal.tell("No tools are installed or configured. Try: aifn list FILE.py")
    for target in targets or ():
        if classes := host.targets.find(target).classes:
            console.note(f"these classes can be targets too: {', '.join(classes)}")
