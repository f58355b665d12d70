// Runs `chat --acp` as an editor would: initializes it, opens a session, sends one prompt and disconnects.
import { createInterface } from 'node:readline'
import { parseJsonLines } from '../test/support/fixture.js'

function sendPrompt({ stdin, stdout }, cwd) {
  const sendRequest = (method, params) =>
    stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: method, method, params })}\n`)
  const prompt = [{ type: 'text', text: 'What is going on?' }]
  createInterface({ input: stdout }).on('line', (line) => {
    const { id, result } = JSON.parse(line)
    if (id === 'initialize') sendRequest('session/new', { cwd, mcpServers: [] })
    if (id === 'session/new') sendRequest('session/prompt', { sessionId: result?.sessionId, prompt })
    if (id === 'session/prompt') stdin.end()
  })
  sendRequest('initialize', { protocolVersion: 1 })
}

export const getStreamedText = (stdout) =>
  parseJsonLines(stdout)
    .map(({ params }) => params?.update.content?.text ?? '')
    .join('')

export const ACP_FIELDS = { args: ['--acp'], words: [], converse: sendPrompt }
