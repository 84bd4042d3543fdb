// Loaded into pi. It waits for Glasshound's answer before each request and each call, and after each result and step.
import { readFileSync, unlinkSync } from "node:fs";
import * as sdk from "@earendil-works/pi-coding-agent";

const TITLE = "glasshound";

// For the current call: the file's text, if Glasshound had to decode it, and the text that pi's tool wants to write.
let file: { decoded?: string; written?: string } = {};

export default function (pi: sdk.ExtensionAPI) {
  const setupFile = process.env.GLASSHOUND_PI_SETUP!;
  const setup = JSON.parse(readFileSync(setupFile, "utf8"));
  unlinkSync(setupFile); // it may hold a key
  if (setup.provider) pi.registerProvider(TITLE, setup.provider);

  // With no answer this throws, which blocks a call.
  const ask = async (ctx: sdk.ExtensionContext, type: string, about: object = {}) =>
    JSON.parse((await ctx.ui.input(TITLE, JSON.stringify({ type, ...about })))!);
  const tell = (ctx: sdk.ExtensionContext, type: string, about: object) =>
    ctx.ui.setStatus(TITLE, JSON.stringify({ type, ...about }));

  pi.on("session_start", (_, ctx) => {
    runInOrder(pi, ctx.cwd, setup.hidden, setup.variables);
    tell(ctx, "ready", { model: ctx.model });
  });

  pi.on("before_provider_request", async (event, ctx) => {
    const active = pi.getActiveTools();
    const tools = pi.getAllTools().filter((tool) => active.includes(tool.name));
    const added = await ask(ctx, "request", { payload: event.payload, system: ctx.getSystemPrompt(), tools });
    return { ...(event.payload as object), ...added };
  });

  pi.on("tool_call", async (event, ctx) => {
    const { input, refusal, text } = await ask(ctx, "call", { input: event.input });
    file = { decoded: text };
    if (!input) return { block: true, reason: refusal };
    Object.assign(event.input, input);
  });

  pi.on("tool_result", async (event, ctx) => {
    const about = { content: event.content, isError: event.isError, written: file.written };
    const { result, isError } = await ask(ctx, "result", about);
    const images = event.content.filter((part) => part.type === "image");
    return { content: [{ type: "text", text: result }, ...images], isError };
  });

  pi.on("turn_end", async (event, ctx) => {
    const { news } = await ask(ctx, "step_end");
    const said = news.map((text: string) => ({
      type: "custom_message",
      customType: TITLE,
      content: [{ type: "text", text }],
      display: false,
    }));
    return said.length ? { entries: [...event.entries, ...said], continue: true } : undefined;
  });

  pi.on("session_compact", (event, ctx) => {
    const entries = ctx.sessionManager.getBranch();
    const first = entries.findIndex((entry) => entry.id === event.compactionEntry.firstKeptEntryId);
    tell(ctx, "kept", { exchanges: first < 0 ? 0 : entries.slice(first).filter(opensExchange).length });
  });

  pi.on("cache_warming_decision", () => ({ action: "stop" })); // such a request would not reach the journal
}

// pi would approve a step's calls first and then run them all at once, so a preview could be out of date.
function runInOrder(pi: sdk.ExtensionAPI, cwd: string, hidden: string[], variables: Record<string, string>) {
  const settings = pi.getSettings();
  const spawnHook = (spawn: sdk.BashSpawnContext) => ({
    ...spawn,
    env: { ...Object.fromEntries(Object.entries(spawn.env).filter(([name]) => !hidden.includes(name))), ...variables },
  });
  const active = pi.getActiveTools();
  // Glasshound does the writing, which keeps the file's encoding and survives a kill.
  const operations = {
    access: async () => {},
    mkdir: async () => {},
    readFile: async (path: string) => (file.decoded === undefined ? readFileSync(path) : Buffer.from(file.decoded)),
    writeFile: async (_: string, content: string) => void (file.written = content),
  };
  const read = sdk.createReadToolDefinition(cwd, { autoResizeImages: settings.images?.autoResize });
  const readDecoded = sdk.createReadToolDefinition(cwd, { operations });
  const execute: typeof read.execute = (...call) => (file.decoded === undefined ? read : readDecoded).execute(...call);
  const tools = [
    { ...read, execute },
    sdk.createBashToolDefinition(cwd, { commandPrefix: settings.shellCommandPrefix, shellPath: settings.shellPath, spawnHook }),
    sdk.createEditToolDefinition(cwd, { operations }),
    sdk.createWriteToolDefinition(cwd, { operations }),
    sdk.createGrepToolDefinition(cwd),
    sdk.createFindToolDefinition(cwd),
    sdk.createLsToolDefinition(cwd),
  ];
  for (const tool of tools.filter(({ name }) => active.includes(name))) {
    pi.registerTool({ ...tool, executionMode: "sequential" });
  }
}

function opensExchange(entry: sdk.SessionEntry) {
  if (entry.type !== "message") return entry.type === "custom_message";
  const { message } = entry;
  if (message.role !== "assistant") return message.role === "user";
  const says = message.content.some((part) => part.type === "toolCall" || (part.type === "text" && part.text.trim()));
  return says && message.stopReason !== "error";
}
