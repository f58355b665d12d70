// Streams an answer, then prints the token usage. Usage: node examples/stream.mjs [PROMPT]
import { open, shutDown } from 'pipechat'

const chat = await open({ save: false, readOnly: true, live: true })
chat.events((event) => {
  if (event.type === 'delta' && event.kind === 'text' && !event.agent) process.stdout.write(event.text)
  if (event.type === 'tool.start') console.error(`[${event.name} ${event.summary}]`)
})
try {
  const { usage } = await chat.send(process.argv[2] ?? 'What is a Unix pipe?')
  console.log(`\n(${usage.input ?? '?'} tokens in, ${usage.output ?? '?'} out)`)
} finally {
  await shutDown()
}
