// Runs an agent, or a command that it generated, under bubblewrap, with write access limited to the job's directories.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { findExecutable, writeFixtureFile } from '../candidates.js'

/** Constant across jobs, which simulates a user who works in a single project. */
export const WORKSPACE = '/mnt/project'
export const SHELL = '/mnt/bin/bash'

const ISOLATION_ARGS = ['--unshare-all', '--cap-drop', 'ALL', '--die-with-parent', '--new-session']
const SYSTEM_MOUNT_ARGS = ['/usr', '/etc', '/bin', '/sbin', '/lib', '/lib64'].flatMap((path) => [
  '--ro-bind-try',
  path,
  path,
])
/** The kernel lets chat's nested sandbox mount /proc only if a full procfs is mounted. A tmpfs hides this mount. */
const NESTED_SANDBOX_ARGS = ['--bind', '/proc', '/mnt/covered/proc', '--tmpfs', '/mnt/covered']

/** Writes a `bash` wrapper with no network, an empty environment, and only the system and project directories. */
export function writeShellWrapper(jobDirectory) {
  const bwrapArgs = [
    ...ISOLATION_ARGS,
    ...SYSTEM_MOUNT_ARGS,
    '--dev /dev --tmpfs /tmp --clearenv --setenv PATH /usr/bin:/bin',
  ]
  const commandLine = `${findExecutable('bwrap')} ${bwrapArgs.join(' ')} --bind ${WORKSPACE} ${WORKSPACE} --chdir "$PWD" /bin/bash "$@"`
  writeFixtureFile(join(jobDirectory, 'bin/bash'), `#!/bin/sh\nexec ${commandLine}\n`)
}

/** The agent process retains network access and the user's settings, so that it can reach a hosted model. */
export async function runConfined(command, { scratch: jobDirectory, input, env, seconds }) {
  const cacheDirectory = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'chat')
  mkdirSync(cacheDirectory, { recursive: true })
  const mounts = ['--ro-bind', '/', '/', '--dev', '/dev', '--proc', '/proc', '--bind', jobDirectory, '/mnt']
  const args = [
    '--die-with-parent',
    '--new-session',
    '--unshare-pid',
    ...mounts,
    ...NESTED_SANDBOX_ARGS,
    '--bind',
    cacheDirectory,
    cacheDirectory,
  ]
  const child = spawn('bwrap', [...args, '--chdir', WORKSPACE, '--', ...command], {
    env: {
      ...process.env,
      PATH: `/mnt/bin:${process.env.PATH}`,
      SHELL,
      TMPDIR: '/mnt/tmp',
      XDG_STATE_HOME: '/mnt/state',
      ...env,
    },
    stdio: [input === undefined ? 'ignore' : 'pipe', 'pipe', 'pipe'],
    timeout: seconds * 1000,
    killSignal: 'SIGKILL',
  })
  child.stdin?.on('error', () => {}).end(input)
  const [stdoutChunks, stderrChunks, [code]] = await Promise.all([
    child.stdout.toArray(),
    child.stderr.toArray(),
    once(child, 'close'),
  ])
  return { code, out: String(Buffer.concat(stdoutChunks)), errors: String(Buffer.concat(stderrChunks)) }
}
