// Forks a conversation, edits the first message in each fork's request, and compares the answers.
// Usage: node examples/branches.mjs
import { open } from 'pipechat'

const chat = await open({ save: false, tools: [] })
await chat.send('I am writing a command-line tool that tidies CSV files.')

for (const format of ['CSV', 'YAML']) {
  const fork = await chat.fork()
  // The message format depends on the protocol, so this edits the serialized request.
  fork.state = JSON.parse(JSON.stringify(fork.state).replace('tidies CSV', `tidies ${format}`))
  const { text } = await fork.send('Suggest one name for it.')
  console.log(`${format}: ${text}`)
}
