// Cleanup handlers that run before the process exits, whatever the cause.
import { raceWithTimeout } from '../time.ts'

const CLEANUP_TIMEOUT_MS = 3500
const exitHandlers: (() => void | Promise<void>)[] = []

export function onExit(handler: () => void | Promise<void>): void {
  exitHandlers.push(handler)
}

export async function runExitHandlers(): Promise<void> {
  if (exitHandlers.length === 0) return
  const completion = Promise.allSettled(exitHandlers.splice(0).map(async (handler) => handler()))
  await raceWithTimeout(CLEANUP_TIMEOUT_MS, completion)
}
