// Date formatting, timers and timeouts.

/** Formats `date` as `2027-01-02 16:21`, in the local time zone. */
export function formatLocalTime(date: Date): string {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16).replace('T', ' ')
}

/** Resolves to the value of `promise`, or to `undefined` after `timeoutMs`. */
export async function raceWithTimeout<Value>(timeoutMs: number, promise: Promise<Value>): Promise<Value | undefined> {
  const { promise: timeout, resolve } = Promise.withResolvers<undefined>()
  using _timer = setTimeout(() => resolve(undefined), timeoutMs)
  return await Promise.race([promise, timeout])
}

const TICK_INTERVAL_MS = 250

export interface Timer {
  /** Resets the timer to its full duration. */
  restart(): void
  cancel(): void
}

export function startTimer(timeoutMs: number, onTimeout: () => void): Timer {
  let remainingMs = timeoutMs
  let timeoutHandle: NodeJS.Timeout | undefined
  let immediateHandle: NodeJS.Immediate | undefined

  function scheduleTick(): void {
    const tickMs = Math.min(remainingMs, TICK_INTERVAL_MS)
    const startTime = performance.now()
    timeoutHandle = setTimeout(() => {
      const elapsedMs = performance.now() - startTime
      const wasSuspended = elapsedMs > tickMs + TICK_INTERVAL_MS
      if (!wasSuspended) remainingMs -= Math.max(elapsedMs, tickMs)
      if (remainingMs > 0) scheduleTick()
      // `setImmediate` lets pending I/O be handled before the timeout fires.
      else immediateHandle = setImmediate(onTimeout)
    }, tickMs)
  }

  function cancelTimer(): void {
    clearTimeout(timeoutHandle)
    clearImmediate(immediateHandle)
  }

  function restartTimer(): void {
    cancelTimer()
    remainingMs = timeoutMs
    scheduleTick()
  }

  scheduleTick()
  return { restart: restartTimer, cancel: cancelTimer }
}

interface TimeoutOptions {
  seconds: number
  /** The message of the error that is thrown on timeout. */
  message: string
  signal: AbortSignal
}

/** Runs `callback` with a signal that aborts when `signal` does, or after `seconds`. */
export async function withTimeLimit<Result>(
  { seconds, message, signal }: TimeoutOptions,
  callback: (signal: AbortSignal, timer: Timer) => Promise<Result>,
): Promise<Result> {
  const timeoutController = new AbortController()
  const timer = startTimer(seconds * 1000, () => timeoutController.abort(new Error(message)))
  try {
    return await callback(AbortSignal.any([signal, timeoutController.signal]), timer)
  } catch (error) {
    throw timeoutController.signal.aborted ? timeoutController.signal.reason : error
  } finally {
    timer.cancel()
  }
}
