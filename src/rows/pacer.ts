// Spaces the requests of a job so that they stay near the provider's rate limit. It needs no rate limit header.
//
// The provider's allowance is empty at every rejection, so the number of requests that it accepted between two
// rejections measures its rate, whether it limits requests or tokens. Requests are released one at a time at that rate,
// which then rises until the next rejection.
//
// That assumes that a rejected request is free. If the provider counts or penalises it, the pacer backs off instead.
import { ProviderFailure } from '../protocols/errors.ts'
import type { RequestPacer } from '../protocols/types.ts'

/** A measurement spans at least this many accepted requests and milliseconds, once that many exist. */
const MIN_WINDOW = { requestCount: 20, durationMs: 500 }
const MIN_INTERVAL_MS = 0.25
const MAX_INTERVAL_MS = 2000
/** A rejected request consumes no allowance, so the next one follows after this fraction of the interval. */
const RETRY_FRACTION = 1 / 12
/** A measurement includes the allowance that was lost to late requests, so the pace exceeds it slightly. */
const INTERVAL_FACTOR = 0.96
/** Compensates for timers that fire late. */
const TIMER_SLACK_MS = 4
const SECOND_MS = 1000
/** Retry-After is rounded up to whole seconds. Up to this value, waiting for the excess would lower the throughput. */
const MAX_ROUNDED_DELAY_MS = 3000
/** A longer Retry-After indicates an exhausted quota, and is left to the caller. */
const MAX_PAUSE_MS = 60_000
/** Rejections fail their rows once no request was accepted for this long. It exceeds a one-minute window. */
const STALL_TIMEOUT_MS = 70_000
/** A request that has been in flight this long was accepted. */
const ACCEPTANCE_DELAY_MS = 5000
/** A rejected request returns to the front of the queue this many times, so that an oversized one cannot block the others. */
const MAX_PRIORITY_RETRIES = 3
/** Rejections that continue this long after Retry-After suggest that the retries cause them. */
const PENALTY_THRESHOLD_MS = 2000
/** Without Retry-After, the delay then grows with the duration of the rejections. */
const STREAK_DELAY = { fraction: 1 / 4, maxMs: 4000 }
/** While backing off, a rejection multiplies the interval by `factor`, and it then decays exponentially. */
const BACKOFF = { factor: 1.5, halfLifeMs: 30_000 }

interface Ticket {
  time: number
  /** Number of requests released before this one. */
  index: number
}

/** A rejected request, and the number of requests before it that are not known to be rejected. */
interface Sample extends Ticket {
  acceptedCount: number
}

export class AdaptivePacer implements RequestPacer {
  readonly #maxPauseCount: number
  readonly #onRejection: (error: ProviderFailure) => void
  readonly #waiters: ((ticket: Ticket) => void)[] = []
  readonly #ticketsInFlight = new Set<Ticket>()
  #timer?: NodeJS.Timeout
  #releasedCount = 0
  #rejectedCount = 0
  #nextReleaseTime = 0
  #pauseEndTime = 0
  #pauseCount = 0
  #hasSucceeded = false
  /** Time of the first rejection since the last success. */
  #stallStartTime?: number
  /** Undefined while requests are not paced. `windowStart` is replaced by `nextWindowStart` as time passes. */
  #estimate?: { windowStart: Sample; nextWindowStart: Sample; intervalMs: number; sampleSize: number; index: number }
  #latestSample?: Sample
  #startTime?: number
  /** The first rejection since the last accepted request or pause. */
  #streakStart?: Sample & { retryAfterMs: number }
  /** Set once early retries appear to be penalised. Every Retry-After is then honoured in full. */
  #backoff?: Sample & { intervalMs: number }

  /** Until a request succeeds, the provider may ask for `maxPauseCount` pauses before its rejections fail their rows. */
  constructor(maxPauseCount: number, onRejection: (error: ProviderFailure) => void) {
    this.#maxPauseCount = maxPauseCount
    this.#onRejection = onRejection
  }

  async send<Result>(sendRequest: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
    for (let retryCount = 0; ; retryCount++) {
      const ticket = await this.#acquireTicket(retryCount % (MAX_PRIORITY_RETRIES + 1) > 0, signal)
      this.#ticketsInFlight.add(ticket)
      try {
        const result = await sendRequest().finally(() => this.#ticketsInFlight.delete(ticket))
        this.#hasSucceeded = true
        this.#stallStartTime = undefined
        return result
      } catch (error) {
        const isRejection = error instanceof ProviderFailure && error.category === 'rate' && error.isTransient
        if (!isRejection || error.wasAccepted || (error.retryAfterMs ?? 0) > MAX_PAUSE_MS) throw error
        if (this.#isStalled()) throw Object.assign(error, { isTransient: false })
        this.#onRejection(error)
        this.#recordRejection(ticket, error.retryAfterMs)
      }
    }
  }

  #isStalled(): boolean {
    const now = Date.now()
    const [oldestTicket] = this.#ticketsInFlight
    if (oldestTicket && now - oldestTicket.time > ACCEPTANCE_DELAY_MS) this.#stallStartTime = now
    this.#stallStartTime ??= now
    if (!this.#hasSucceeded && this.#pauseCount >= Math.max(1, this.#maxPauseCount) && now >= this.#pauseEndTime)
      return !oldestTicket
    return now - this.#stallStartTime > STALL_TIMEOUT_MS
  }

  /** Rejections of concurrent requests arrive in any order. A late one corrects the samples that counted it as accepted. */
  #takeSample(ticket: Ticket): Sample {
    const acceptedCount = ticket.index - this.#rejectedCount++
    if (!this.#latestSample || ticket.index > this.#latestSample.index) {
      this.#latestSample = { ...ticket, acceptedCount }
      return this.#latestSample
    }
    const { windowStart, nextWindowStart } = this.#estimate ?? {}
    for (const sample of new Set([this.#latestSample, windowStart, nextWindowStart, this.#streakStart, this.#backoff]))
      if (sample && sample.index > ticket.index) sample.acceptedCount--
    return this.#latestSample
  }

  #recordRejection(ticket: Ticket, retryAfterMs = 0): void {
    const now = Date.now()
    const sample = this.#takeSample(ticket)
    const predatesPause = ticket.time < this.#pauseEndTime
    const isRounded = retryAfterMs % SECOND_MS === 0 && retryAfterMs <= MAX_ROUNDED_DELAY_MS
    // The first pause, and every pause before the first success, lasts for the full delay.
    const trustsEstimate = isRounded && this.#pauseCount > 0 && this.#hasSucceeded && !this.#backoff
    if (this.#backoff && !predatesPause && sample.acceptedCount > this.#backoff.acceptedCount)
      this.#backOff(sample, this.#getIntervalMs())
    if (retryAfterMs >= SECOND_MS && !trustsEstimate) {
      if (!predatesPause) this.#pauseCount++
      this.#pauseEndTime = Math.max(this.#pauseEndTime, now + retryAfterMs)
      // The allowance may reach its capacity during a pause, which would distort the measurement.
      this.#estimate = undefined
      this.#streakStart = undefined
    } else if (!predatesPause) {
      this.#updateEstimate(sample)
      const isLatest = ticket.index === this.#releasedCount - 1
      if (isLatest) this.#nextReleaseTime = ticket.time + this.#getIntervalMs() * RETRY_FRACTION
      const minDelayMs = isRounded ? retryAfterMs - SECOND_MS : retryAfterMs
      this.#nextReleaseTime = Math.max(this.#nextReleaseTime, ticket.time + minDelayMs)
      this.#detectPenalty(sample, retryAfterMs)
    }
  }

  #detectPenalty(sample: Sample, retryAfterMs: number): void {
    if (!this.#streakStart || sample.acceptedCount > this.#streakStart.acceptedCount)
      this.#streakStart = { ...sample, retryAfterMs }
    const durationMs = sample.time - this.#streakStart.time
    if (durationMs < this.#streakStart.retryAfterMs + PENALTY_THRESHOLD_MS) return
    const delayMs = retryAfterMs || Math.min(STREAK_DELAY.maxMs, durationMs * STREAK_DELAY.fraction)
    this.#nextReleaseTime = Math.max(this.#nextReleaseTime, Date.now() + delayMs)
    if (retryAfterMs < SECOND_MS) return
    const meanIntervalMs = (this.#streakStart.time - (this.#startTime ?? 0)) / Math.max(1, sample.acceptedCount)
    this.#backOff(sample, meanIntervalMs)
  }

  #backOff(sample: Sample, intervalMs: number): void {
    this.#backoff = { ...sample, intervalMs: Math.min(MAX_INTERVAL_MS, intervalMs * BACKOFF.factor) }
  }

  #updateEstimate(sample: Sample): void {
    let { windowStart = sample, nextWindowStart = sample } = this.#estimate ?? {}
    const isWindowComplete =
      sample.acceptedCount - nextWindowStart.acceptedCount >= MIN_WINDOW.requestCount &&
      sample.time - nextWindowStart.time >= MIN_WINDOW.durationMs
    if (isWindowComplete) [windowStart, nextWindowStart] = [nextWindowStart, sample]
    const sampleSize = Math.max(0, sample.acceptedCount - windowStart.acceptedCount) + 1
    const intervalMs = Math.min(
      MAX_INTERVAL_MS,
      Math.max(MIN_INTERVAL_MS, (sample.time - windowStart.time) / sampleSize),
    )
    this.#estimate = { windowStart, nextWindowStart, intervalMs, sampleSize, index: this.#releasedCount }
  }

  /** The interval shrinks slowly at first, and rapidly once the accepted requests outnumber the measured sample. */
  #getIntervalMs(): number {
    if (this.#backoff) return this.#backoff.intervalMs / 2 ** ((Date.now() - this.#backoff.time) / BACKOFF.halfLifeMs)
    if (!this.#estimate) return 0
    const { intervalMs, sampleSize, index } = this.#estimate
    return (INTERVAL_FACTOR * intervalMs) / 2 ** (((this.#releasedCount - index) / (sampleSize + 3)) ** 2)
  }

  #acquireTicket(hasPriority: boolean, signal: AbortSignal): Promise<Ticket> {
    signal.throwIfAborted()
    this.#startTime ??= Date.now()
    const { promise, resolve, reject } = Promise.withResolvers<Ticket>()
    const onAbort = (): void => {
      this.#waiters.splice(this.#waiters.indexOf(onRelease), 1)
      this.#releaseWaiters()
      reject(signal.reason)
    }
    const onRelease = (ticket: Ticket): void => {
      signal.removeEventListener('abort', onAbort)
      resolve(ticket)
    }
    signal.addEventListener('abort', onAbort, { once: true })
    // Time in which no request was waiting says nothing about the limit.
    if (this.#waiters.length === 0 && Date.now() - this.#nextReleaseTime > MAX_INTERVAL_MS) this.#estimate = undefined
    if (hasPriority) this.#waiters.unshift(onRelease)
    else this.#waiters.push(onRelease)
    this.#releaseWaiters()
    return promise
  }

  #releaseWaiters(): void {
    clearTimeout(this.#timer)
    while (this.#waiters.length > 0) {
      const now = Date.now()
      const delayMs = Math.max(this.#nextReleaseTime, this.#pauseEndTime) - now
      if (delayMs > 0) {
        this.#timer = setTimeout(() => this.#releaseWaiters(), Math.ceil(delayMs))
        return
      }
      this.#nextReleaseTime = Math.max(this.#nextReleaseTime, now - TIMER_SLACK_MS) + this.#getIntervalMs()
      this.#waiters.shift()?.({ time: now, index: this.#releasedCount++ })
    }
  }
}
