// Detects whether a sandbox can run on this host by starting one, and caches the result.
import { existsSync, mkdirSync, mkdtempDisposableSync, readFileSync, realpathSync, writeFileSync } from 'node:fs'
import { release, tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Host } from 'pipechat'
import { attempt, messageOf, stamp } from 'pipechat/kit'
import { SandboxInstance } from './instance.ts'
import { findOnPath, getPathCandidates } from './programs.ts'
import { DEFAULT_SANDBOX_SETTINGS } from './settings.ts'
import { SharedNamespaces } from './shared-namespaces.ts'
import { getSystemMounts } from './system.ts'

const RECHECK_INTERVAL_SECONDS = { working: 7 * 86_400, refused: 3600 }
const START_TIMEOUT_MS = 10_000
const SANDBOX_EXEC_PATH = '/usr/bin/sandbox-exec'
const APPARMOR_SETTING = 'kernel.apparmor_restrict_unprivileged_userns'

/** A backend, and the program through which it confines commands. */
export interface Mechanism {
  backend: 'bubblewrap' | 'seatbelt'
  program: string
}

interface ProbeResult {
  /** Cache key of the probe. A different program, kernel or AppArmor configuration invalidates the result. */
  subject: string
  expires: number
  failure?: string
}

const getProbeCachePath = (host: Host): string => join(host.paths.cache, 'sandbox-trial.json')
const getProbeCacheKey = ({ backend, program }: Mechanism): string =>
  [backend, program, stamp(program), release(), stamp('/etc/apparmor.d')].join(' ')

async function startEmptySandbox(bwrap: string): Promise<void> {
  using directory = mkdtempDisposableSync(join(tmpdir(), 'chat-'))
  using cleanup = new DisposableStack()
  const namespaces = new SharedNamespaces(bwrap, realpathSync(directory.path), 1)
  cleanup.defer(() => namespaces.close())
  const { promise: timeout, reject } = Promise.withResolvers<never>()
  using _timer = setTimeout(
    () => reject(new Error(`bwrap did not start within ${START_TIMEOUT_MS} ms`)),
    START_TIMEOUT_MS,
  )
  const instancePromise = SandboxInstance.start(
    namespaces,
    { mounts: getSystemMounts(), env: {}, cwd: '/' },
    DEFAULT_SANDBOX_SETTINGS.maxProcesses,
  )
  const instance = await Promise.race([instancePromise, timeout])
  instance.kill()
}

async function testMechanism({ backend, program }: Mechanism): Promise<void> {
  if (backend === 'bubblewrap') return startEmptySandbox(program)
  const { verifyConfinement } = await import('./seatbelt/self-test.ts')
  return verifyConfinement()
}

/** Tests `mechanism` and caches the result. Returns the error message, or `undefined` on success. */
export async function probeSandbox(mechanism: Mechanism, host: Host): Promise<string | undefined> {
  const failure = await testMechanism(mechanism).then(() => undefined, messageOf)
  const expires = Date.now() + RECHECK_INTERVAL_SECONDS[failure ? 'refused' : 'working'] * 1000
  const probeResult: ProbeResult = { subject: getProbeCacheKey(mechanism), expires, failure }
  attempt(() => {
    mkdirSync(host.paths.cache, { recursive: true, mode: 0o700 })
    writeFileSync(getProbeCachePath(host), JSON.stringify(probeResult))
  })
  return failure
}

/** Returns the mechanism for this platform, or `undefined` if its program is not installed. */
function selectMechanism(host: Host): Mechanism | undefined {
  if (process.platform === 'darwin') return { backend: 'seatbelt', program: SANDBOX_EXEC_PATH }
  if (process.platform !== 'linux') return undefined
  host.env('PATH')
  const program = findOnPath('bwrap')
  for (const candidatePath of program ? [program] : getPathCandidates('bwrap')) host.dependOn(candidatePath)
  // `host.env` registers the dependency. Its value could come from a project's .env, which must not select the backend.
  host.env('CHAT_TEST_SEATBELT')
  return program ? { backend: process.env.CHAT_TEST_SEATBELT ? 'seatbelt' : 'bubblewrap', program } : undefined
}

/** Registers the result's dependencies, so that `host` can cache the tool. */
export async function findWorkingMechanism(host: Host): Promise<Mechanism | undefined> {
  const mechanism = selectMechanism(host)
  if (!mechanism) return undefined
  const cachedResult = attempt((): ProbeResult => JSON.parse(readFileSync(getProbeCachePath(host), 'utf8')))
  const isCacheValid =
    !host.refresh && cachedResult?.subject === getProbeCacheKey(mechanism) && Date.now() < cachedResult.expires
  const failure = isCacheValid ? cachedResult.failure : await probeSandbox(mechanism, host)
  host.dependOn(getProbeCachePath(host))
  if (failure) host.dependOn('/etc/apparmor.d')
  host.recheckAfter(RECHECK_INTERVAL_SECONDS[failure ? 'refused' : 'working'])
  return failure ? undefined : mechanism
}

/**
 * Ubuntu's own profile for bubblewrap, bwrap-userns-restrict, is not enabled before 25.04. Two profiles for one path
 * would conflict, so if one exists and the sandbox still fails, only the kernel setting remains.
 */
function getAppArmorHint(bwrap: string): string {
  const hasProfile = ['bwrap', 'bwrap-userns-restrict'].some((name) => existsSync(`/etc/apparmor.d/${name}`))
  const profile = `abi <abi/4.0>, profile bwrap "${realpathSync(bwrap)}" flags=(unconfined) { userns, }`
  const commands = hasProfile
    ? [`echo ${APPARMOR_SETTING}=0 | sudo tee /etc/sysctl.d/60-userns.conf`, 'sudo sysctl --system']
    : [`echo '${profile}' | sudo tee /etc/apparmor.d/bwrap`, 'sudo apparmor_parser -r /etc/apparmor.d/bwrap']
  const scope = hasProfile ? 'all programs' : 'bubblewrap and the programs that it starts'
  return `AppArmor restricts user namespaces. To allow them for ${scope}, run: ${commands.join(' && ')}`
}

function getFailureHint(failure: string, bwrap: string): string {
  const readKernelSetting = (name: string): string | undefined =>
    attempt(() => readFileSync(`/proc/sys/${name.replaceAll('.', '/')}`, 'utf8').trim())
  if (/unknown option/i.test(failure)) return 'It requires bubblewrap 0.6 or later.'
  if (/(nsenter|mount) is not installed/.test(failure)) return 'Install util-linux.'
  if (/is not installed|unsupported architecture/.test(failure)) return ''
  if (readKernelSetting(APPARMOR_SETTING) === '1') return getAppArmorHint(bwrap)
  const disabledSetting = ['kernel.unprivileged_userns_clone', 'user.max_user_namespaces'].find(
    (name) => readKernelSetting(name) === '0',
  )
  if (disabledSetting) return `User namespaces are disabled: increase ${disabledSetting} with sysctl.`
  return 'It requires user namespaces and a new /proc mount, which containers often deny. Allow those, or use bash.'
}

/** Returns the status line for /doctor. */
export async function describeAvailability(host: Host): Promise<string> {
  if (process.platform !== 'linux' && process.platform !== 'darwin')
    return 'unavailable: it requires Linux or macOS. Commands run through bash, which requires approval.'
  const mechanism = selectMechanism(host)
  if (!mechanism) return 'unavailable: bwrap is not on PATH. Install bubblewrap, as with `sudo apt install bubblewrap`.'
  const { backend, program } = mechanism
  const failure = await probeSandbox(mechanism, host)
  if (!failure) return `works, with ${program}`
  if (backend === 'seatbelt')
    return `unavailable: ${program} failed the self-test (${failure}). Commands run through bash, which requires approval.`
  return `unavailable: bubblewrap did not start (${failure}). ${getFailureHint(failure, program)}`.trimEnd()
}
