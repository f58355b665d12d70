// The client process that the conformance kit starts. Like a user, it configures the kit's server, sends a prompt, and
// runs /mcp login when chat requests it. A scripted model calls every tool of that server.
import { join } from 'node:path'
import { createFixture, projectRoot } from '../support/fixture.js'
import { KEYS } from '../support/terminal.js'

const MAX_LOGINS = 3
const url = process.argv.at(-1)
const scenario = process.env.MCP_CONFORMANCE_SCENARIO
const scenarioContext = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}')

function createToolArguments({ name, parameters }, tools) {
  const prescribedCall = scenarioContext.toolCalls?.find((call) => `s_${call.name}` === name)
  if (prescribedCall) return prescribedCall.arguments
  // The kit verifies the schema exactly as the model received it.
  const schemaTool = tools.find((tool) => tool.name === 's_json_schema_2020_12_tool')
  if (name === 's_json_schema_echo') return { schema: schemaTool.parameters }
  if (name === 's_read_resource') return { uri: 'file:///path/to/file%20name.txt' }
  const samples = { number: 2, integer: 2, boolean: true }
  const createSampleEntry = (key) => [key, samples[parameters.properties[key].type] ?? 'text']
  return Object.fromEntries((parameters.required ?? []).map(createSampleEntry))
}

function createModelReply({ body }) {
  const tools = (body.tools ?? []).map((tool) => tool.function).filter(({ name }) => name.startsWith('s_'))
  if (tools.length === 0 || body.messages.at(-1).role === 'tool') return 'Finished.'
  return { calls: tools.map((tool) => ({ name: tool.name, args: createToolArguments(tool, tools) })) }
}

const cleanupCallbacks = []
const browser = `"${process.execPath}" "${join(projectRoot, 'test/fixtures/mcp/browser.js')}"`
const fixture = await createFixture({ after: (cleanup) => cleanupCallbacks.push(cleanup) }, createModelReply, {
  BROWSER: browser,
})
const oauth = { clientId: scenarioContext.client_id, clientSecret: scenarioContext.client_secret }
if (scenario === 'auth/basic-cimd') oauth.clientMetadataUrl = 'https://conformance-test.local/client-metadata.json'
fixture.configure('config.yaml', { mcpServers: { s: { url, oauth, startupTimeout: 30 } } })

async function runChat(...args) {
  const run = await fixture.run(args)
  console.log(`$ chat ${args.join(' ')}\n${run.stderr}${run.stdout}`)
  return run
}

async function acceptFormDefaults() {
  const terminal = await fixture.terminal(['--yes', 'go'])
  const inputTimer = setInterval(() => terminal.text().includes('asks:') && terminal.type(KEYS.enter), 200)
  const code = await terminal.done
  clearInterval(inputTimer)
  console.log(terminal.text())
  return code === 0
}

async function runWithLogin() {
  for (let loginCount = 0; ; loginCount++) {
    const { code, stderr } = await runChat('--yes', 'go')
    if (!stderr.includes('/mcp login s')) return code === 0 && !stderr.includes('not available')
    if (loginCount === MAX_LOGINS) return false
    // The server may reject requests after a successful login, for example if its authorization server changes.
    const login = await runChat('/mcp', 'login', 's')
    if (login.code !== 0 && !login.stderr.includes('Logged in')) return false
  }
}

try {
  let hasSucceeded = scenario.startsWith('elicitation') ? await acceptFormDefaults() : await runWithLogin()
  if (scenario === 'http-standard-headers') {
    // The kit's MCP prompt is empty, so no message is sent.
    hasSucceeded &&= (await runChat('/s_test_prompt')).stderr.includes('returned no text')
  }
  process.exitCode = hasSucceeded ? 0 : 1
} finally {
  for (const cleanup of cleanupCallbacks) cleanup()
}
