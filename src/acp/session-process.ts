// The server's handle on the child process of one session.
//
// Secret masks, sandboxes, background jobs, MCP connections and the module state of tool files belong to a process.
// With one process per session, sessions share none of them, and closing a session releases them all. The child's
// stdin is /dev/null and its stdout is the server's stderr, so no tool or program can reach the protocol's streams.
import { type ChildProcess, spawn } from 'node:child_process'
import type { ChatSettings } from '../index.ts'
import { Channel, type MessageHandler } from './channel.ts'

/** Marks a process as a session process. It removes the variable before it runs any tool. */
export const SESSION_VARIABLE = 'CHAT_ACP_SESSION_PROCESS'
/** Exceeds the time that a session process allows for stopping a turn and running the exit handlers. */
const STOP_TIMEOUT_MS = 10_000

export class SessionProcess {
  readonly channel: Channel
  readonly exited: Promise<void>
  hasExited = false
  /** The latest settings that the process reported. */
  settings?: ChatSettings
  onMessage?: MessageHandler
  readonly #child: ChildProcess

  constructor([program = '', ...args]: string[]) {
    this.#child = spawn(program, args, {
      env: { ...process.env, [SESSION_VARIABLE]: '1' },
      stdio: ['ignore', 2, 2, 'ipc'],
      // If the client kills the server's process group, the child still records its turn and stops its tools.
      detached: true,
    })
    this.channel = new Channel(this.#child, (method, params, isRequest) => {
      if (method !== 'settings') return this.onMessage?.(method, params, isRequest)
      this.settings = params as ChatSettings
      return undefined
    })
    this.exited = new Promise<string>((resolve) => {
      this.#child.once('exit', (exitCode, signal) => resolve(`exited with ${signal ?? `code ${exitCode}`}`))
      this.#child.on('error', (error) => resolve(`failed: ${error.message}`))
    }).then((cause) => {
      this.hasExited = true
      this.channel.close(new Error(`The session's process ${cause}. Send /continue to resume.`))
    })
  }

  /** Cancels the running turn, and resolves once the process has stopped its tools and exited. */
  async stop(): Promise<void> {
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), STOP_TIMEOUT_MS)
    // Pending prompts are answered before this request is.
    await this.channel.request('stop').catch(() => {})
    if (this.#child.connected) this.#child.disconnect()
    await this.exited
    clearTimeout(timer)
  }
}
