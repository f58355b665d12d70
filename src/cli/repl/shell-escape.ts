// "!command" in the REPL: runs the command, prints its output, and adds both to the conversation.
import type { Readable } from 'node:stream'
import { appendPrompt } from '../../agent/run-turn.ts'
import { readAttachment } from '../../conversation/attachments.ts'
import { createUsageError } from '../../lib/errors.ts'
import { startProcess } from '../../lib/process/process.ts'
import { MarkdownRenderer } from '../../terminal/markdown.ts'
import type { App } from '../app.ts'

const MAX_DISPLAYED_BYTES = 256 * 1024

export async function runShellEscape(app: App, command: string, signal: AbortSignal): Promise<void> {
  if (!command) throw createUsageError('Expected a shell command after "!".')
  const { session } = app
  const { screen } = app.output
  const shellArguments = ['-c', 'exec "$0" -c "$1" 2>&1', process.env.SHELL || 'sh', command]
  const subprocess = await startProcess('sh', shellArguments, {
    cwd: session.config.workspace,
    stdio: ['ignore', 'pipe', 'ignore'],
  })
  const exitPromise = subprocess.wait({ signal })
  const renderer = new MarkdownRenderer('raw', () => screen?.columns ?? 80)
  async function* teeOutput(): AsyncGenerator<Buffer> {
    const decoder = new TextDecoder()
    let totalBytes = 0
    for await (const chunk of subprocess.child.stdout as Readable) {
      if (totalBytes < MAX_DISPLAYED_BYTES) screen?.print(renderer.push(decoder.decode(chunk, { stream: true })))
      totalBytes += chunk.length
      yield chunk
    }
  }
  const output = await readAttachment('output', teeOutput(), app.blobStore).catch(async (error) => {
    await subprocess.stop()
    throw error
  })
  const { status, killedBy } = await exitPromise
  const exitCode = status ?? killedBy
  screen?.print(renderer.end())
  if (output.bytes > MAX_DISPLAYED_BYTES)
    app.output.log.info(`The displayed output is truncated to ${MAX_DISPLAYED_BYTES / 1024} KB.`)
  signal.throwIfAborted()
  await appendPrompt(
    session,
    {
      text: `I ran this command, which exited with ${exitCode}: ${command}`,
      attachments: [output],
      shellCommand: command,
    },
    signal,
  )
  app.output.log.info(`Exit ${exitCode}. The output was added to the conversation.`)
}
