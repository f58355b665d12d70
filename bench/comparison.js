// Times the candidates of a workload side by side, and prints a line for each.
import { existsSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { measureRun } from './measure.js'
import { describePeerVersions } from './peers.js'
import { createAnswerWorkload } from './workloads.js'

const DEFAULT_RUN_COUNT = 7
const WARM_UP_TIMEOUT_SECONDS = 60
/** A peer runs only once if its first run exceeds both this multiple of the fastest peer's and `SLOW_PEER_MS`. */
const SLOW_PEER_FACTOR = 3
const SLOW_PEER_MS = 500

const getMedian = ({ samples }, key) => samples.map((sample) => sample[key]).sort((a, b) => a - b)[samples.length >> 1]
const getFailure = ({ samples }) => samples.at(-1)?.failure

/** Returns infinity if no peer has passed. */
const getFastestPeerMs = (entries) =>
  Math.min(...entries.flatMap((entry) => (entry.candidate.isPeer && !getFailure(entry) ? getMedian(entry, 'ms') : [])))

function formatMetrics(entry, baselineMs) {
  const [ms, mb, connections] = ['ms', 'mb', 'connections'].map((key) => getMedian(entry, key))
  const formatNumber = (number, width, digits = 0) => number.toFixed(digits).padStart(width)
  return [
    `${formatNumber(ms, 8, ms < 100 ? 1 : 0)} ms`,
    `${formatNumber(ms / baselineMs, 7, 2)} x`,
    `${formatNumber(mb, 5)} MB`,
    `${formatNumber(connections, 5)} connections`,
    `${formatNumber(entry.samples.length, 3)} ${entry.samples.length === 1 ? 'run' : 'runs'}`,
  ].join(' ')
}

function printEntries(entries) {
  const fastestPeerMs = getFastestPeerMs(entries)
  for (const entry of entries) {
    const { name, isPeer } = entry.candidate
    const failure = getFailure(entry)
    const hasRatio = !isPeer && Number.isFinite(fastestPeerMs)
    const ratio = hasRatio ? `   fastest peer / this = ${(fastestPeerMs / getMedian(entry, 'ms')).toFixed(2)}` : ''
    const result = failure ? `  ${failure}` : formatMetrics(entry, getMedian(entries[0], 'ms')) + ratio
    console.log(`  ${name.padEnd(32)}${result}`)
    if (failure && !isPeer) process.exitCode = 1
  }
}

export class Comparison {
  #peerDirectory
  #timeoutSeconds
  #runCount
  #hasRunPeers = false

  /** Peers keep their homes in `peerDirectory` across workloads. `runCount` overrides that of each workload. */
  constructor(peerDirectory, timeoutSeconds, runCount) {
    this.#peerDirectory = peerDirectory
    this.#timeoutSeconds = timeoutSeconds
    this.#runCount = runCount
  }

  async run(createWorkload, directory) {
    mkdirSync(join(directory, 'scratch'))
    const { contestants, runs = DEFAULT_RUN_COUNT, ...workload } = createWorkload(join(directory, 'scratch'))
    const entries = contestants.map((candidate, index) => ({
      candidate,
      home: candidate.isPeer ? join(this.#peerDirectory, candidate.name) : join(directory, String(index)),
      samples: [],
    }))
    this.#hasRunPeers ||= contestants.some(({ isPeer }) => isPeer)
    // An untimed warm-up run excludes first-use setup from the measurements.
    for (const { candidate, home } of entries.filter((entry) => !existsSync(entry.home))) {
      const { command, configure, prepare } = candidate
      await measureRun({ command, configure, before: prepare }, createAnswerWorkload(), home, WARM_UP_TIMEOUT_SECONDS)
    }
    // Runs are interleaved, so that system load affects all candidates equally.
    let activeEntries = entries
    for (let run = 0; run < (this.#runCount ?? runs); run++) {
      for (const { candidate, home, samples } of activeEntries)
        samples.push(await measureRun(candidate, workload, home, this.#timeoutSeconds))
      const slowMs = run === 0 ? Math.max(SLOW_PEER_MS, SLOW_PEER_FACTOR * getFastestPeerMs(entries)) : Infinity
      const isSlowPeer = (entry) => entry.candidate.isPeer && getMedian(entry, 'ms') > slowMs
      activeEntries = activeEntries.filter((entry) => !getFailure(entry) && !isSlowPeer(entry))
    }
    printEntries(entries)
  }

  printPeerVersions() {
    if (this.#hasRunPeers) console.log(`Node ${process.versions.node}, ${describePeerVersions(this.#peerDirectory)}`)
  }
}
