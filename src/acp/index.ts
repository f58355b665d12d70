// The entry point of `chat --acp`, for both the server and its session processes.
import type { OpenOptions } from '../index.ts'
import { SESSION_VARIABLE, SessionProcess } from './session-process.ts'

export interface AcpOptions {
  /** The options of every session. */
  chatOptions: OpenOptions
  /** The program and the arguments that started this process. */
  commandLine: string[]
  version: string
  /** Aborts when the process must exit. */
  signal: AbortSignal
}

/** Resolves when the client has disconnected and every turn is recorded. */
export async function runAcp(options: AcpOptions): Promise<void> {
  if (process.env[SESSION_VARIABLE] && process.send) {
    delete process.env[SESSION_VARIABLE]
    return (await import('./session/main.ts')).serveSession(options.chatOptions, options.signal)
  }
  // The first session's process starts while the SDK loads.
  const firstProcess = new SessionProcess(options.commandLine)
  return (await import('./server.ts')).serveClient(options, firstProcess)
}
