import { raceWithTimeout } from '../lib/time.ts'

/** Time that a tool or a hook has to stop after cancellation. */
const CANCEL_GRACE_MS = 2500

/** Runs `task`. Once `signal` aborts, rejects within the grace period even if the task ignores the signal. */
export async function runCancellable<Value>(task: () => Value | Promise<Value>, signal: AbortSignal): Promise<Value> {
  const taskPromise = Promise.resolve().then(task)
  let onAbort = (): void => {}
  const cancellation = new Promise<never>((_, reject) => {
    onAbort = async () => {
      await raceWithTimeout(CANCEL_GRACE_MS, Promise.allSettled([taskPromise]))
      reject(signal.reason)
    }
    signal.addEventListener('abort', onAbort)
  })
  return Promise.race([taskPromise, cancellation]).finally(() => signal.removeEventListener('abort', onAbort))
}
