// The programs that `chat` is compared with. Those that are not installed, or not named in PEERS, are omitted.
import { execFileSync } from 'node:child_process'
import { globSync, realpathSync } from 'node:fs'
import { join } from 'node:path'
import { findExecutable, writeFixtureFile } from './candidates.js'

/** Returns the native binary that Codex's npm package starts, so that its Node launcher is not timed. */
function findCodexBinary() {
  const launcherPath = findExecutable('codex')
  if (!launcherPath) return undefined
  const packageRoot = join(realpathSync(launcherPath), '../..')
  const patterns = ['..', 'node_modules/@openai'].map((scope) => join(packageRoot, scope, 'codex-*/vendor/*/bin/codex'))
  return globSync(patterns)[0] ?? launcherPath
}

/** Codex reads files with its shell tool. As in the other programs, commands do not run in a login shell. */
const toCodexCall = ({ name, args }) => ({
  name: 'exec_command',
  args: { cmd: name === 'read' ? `cat ${args.path}` : args.command, login: false },
})

/** Disables the sandbox, as `bash` has none, and the features that contact OpenAI. */
export function configureCodex(home, url, model = 'mock') {
  const config = `model = "${model}"
model_provider = "mock"
model_context_window = 10000000
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { apps = false, plugins = false, statsig_gates = false }
model_providers.mock = { name = "mock", base_url = "${url}", wire_api = "responses" }
`
  writeFixtureFile(join(home, '.codex/config.toml'), config)
  return { args: ['exec', '--skip-git-repo-check'] }
}

export function configurePi(home, baseUrl, api = 'openai-completions', model = 'mock') {
  const mock = { baseUrl, api, apiKey: 'x', models: [{ id: model, contextWindow: 1e7 }] }
  writeFixtureFile(join(home, '.pi/agent/models.json'), { providers: { mock } })
  return {
    args: ['--model', `mock/${model}`, '-p'],
    env: { PI_OFFLINE: '1', PI_TELEMETRY: '0', PI_SKIP_VERSION_CHECK: '1' },
  }
}

export function configureAichat(home, url, tools, { type = 'openai-compatible', ...modelFields } = {}) {
  const directory = join(home, '.config/aichat')
  const model = { name: 'mock', supports_function_calling: true, ...modelFields }
  writeFixtureFile(join(directory, 'config.yaml'), {
    model: `mock:${model.name}`,
    save: true,
    use_tools: tools ? 'all' : null,
    clients: [{ type, name: 'mock', api_base: url, api_key: 'x', models: [model] }],
  })
  if (!tools) return {}
  const createToolDefinition = (name, key) => ({
    name,
    description: name,
    parameters: { type: 'object', properties: { [key]: { type: 'string' } } },
  })
  // The shell extracts the value from {"key":"value"}, so aichat needs no JSON parser process per call.
  const createToolScript = (line) => `#!/bin/sh\nv=\${1#*:\\"}; v=\${v%\\"*}\n{ ${line}; } > "$LLM_OUTPUT"\n`
  writeFixtureFile(join(directory, 'functions/functions.json'), [
    createToolDefinition('read', 'path'),
    createToolDefinition('bash', 'command'),
  ])
  writeFixtureFile(join(directory, 'functions/bin/read'), createToolScript('exec cat "$v"'))
  writeFixtureFile(join(directory, 'functions/bin/bash'), createToolScript('/bin/bash -c "$v"; echo "exit $?"'))
  return {}
}

function configureMods(home, url, tools) {
  // mods supports tools only through an MCP server.
  if (tools) return undefined
  const apis = { mock: { 'base-url': url, 'api-key': 'x', models: { mock: {} } } }
  const defaults = { 'max-retries': 5, 'word-wrap': 80, fanciness: 10, 'mcp-timeout': '15s', 'no-limit': true }
  writeFixtureFile(join(home, '.config/mods/mods.yml'), {
    ...defaults,
    'default-api': 'mock',
    'default-model': 'mock',
    apis,
  })
  return {}
}

export function configureLlm(home, url, tools, model = 'mock') {
  const directory = join(home, '.config/io.datasette.llm')
  writeFixtureFile(join(directory, 'extra-openai-models.yaml'), [
    { model_id: 'mock', model_name: model, api_base: url, supports_tools: true },
  ])
  writeFixtureFile(join(directory, 'default_model.txt'), 'mock')
  const functions = `import subprocess
def read(path: str): return open(path).read()
def bash(command: str): return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout`
  // An installed plug-in would add to the start-up time.
  return { args: tools ? ['--functions', functions, '--chain-limit', '0'] : [], env: { LLM_LOAD_PLUGINS: '' } }
}

export const peers = [
  { name: 'aichat', configure: configureAichat },
  { name: 'mods', configure: configureMods },
  { name: 'llm', configure: configureLlm },
  { name: 'pi', configure: (home, url) => configurePi(home, url) },
  {
    name: 'codex',
    command: [findCodexBinary()],
    configure: (home, url) => configureCodex(home, url),
    convertCall: toCodexCall,
  },
]
  .map((peer) => ({ command: [findExecutable(peer.name)], isPeer: true, ...peer }))
  .filter(({ name, command }) => command[0] && (process.env.PEERS?.split(',').includes(name) ?? true))

export function describePeerVersions(home) {
  const options = { env: { PATH: process.env.PATH, HOME: home }, encoding: 'utf8', stdio: ['ignore', 'pipe', 'ignore'] }
  const readVersion = ([program]) => /\d+(\.\d+)+/.exec(execFileSync(program, ['--version'], options))?.[0]
  return peers.map(({ name, command }) => `${name} ${readVersion(command)}`).join(', ')
}
