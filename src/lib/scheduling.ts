// Prevents synchronous code from blocking the event loop.
import { setImmediate } from 'node:timers/promises'
import type { Script } from 'node:vm'

const YIELD_INTERVAL_MS = 30

/** A reusable `vm` context, and the script that calls its `work` property. */
let timeoutVm: { context: object; script: Script } | undefined

/** Yields to the event loop, so that rendering and Ctrl-C are handled during a long computation. */
export const yieldToEventLoop = (signal?: AbortSignal): Promise<void> => setImmediate(undefined, { signal })

/** Time-based yielding, for a loop with many iterations of uneven cost: when `isDue()`, await `breathe()`. */
export function pacer(signal?: AbortSignal): { isDue(): boolean; breathe(): Promise<void> } {
  let lastYieldTime = Date.now()
  return {
    isDue: () => Date.now() - lastYieldTime > YIELD_INTERVAL_MS,
    async breathe() {
      await yieldToEventLoop(signal)
      lastYieldTime = Date.now()
    },
  }
}

/** Runs `callback`, and throws `timeoutMessage` after `timeoutSeconds`. `vm` is used for its timeout, not isolation. */
export function runWithTimeoutSync<Result>(
  callback: () => Result,
  timeoutSeconds: number,
  timeoutMessage: string,
): Result {
  const vm = process.getBuiltinModule('node:vm')
  timeoutVm ??= { context: vm.createContext(), script: new vm.Script('work()') }
  try {
    return timeoutVm.script.runInContext(Object.assign(timeoutVm.context, { work: callback }), {
      timeout: timeoutSeconds * 1000,
    })
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT' ? new Error(timeoutMessage) : error
  }
}

export async function runInTime<Result>(
  callback: () => Result,
  timeoutSeconds: number,
  timeoutMessage: string,
): Promise<Result> {
  return runWithTimeoutSync(callback, timeoutSeconds, timeoutMessage)
}
