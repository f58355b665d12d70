// Installs dependencies and builds the checkout if either is missing or stale. Logs to stderr, and does not read stdin.
const { existsSync, readFileSync, readlinkSync, rmSync, statSync, symlinkSync } = require('node:fs')
const { join } = require('node:path')

const root = join(__dirname, '..')
/** A symlink whose target is PID@TIMESTAMP of the building process. It is valid only while that process runs. */
const lockPath = join(root, '.building')
/** No build takes this long, so the PID in an older lock has been reused by another process. */
const LOCK_TIMEOUT_MS = 5 * 60_000

const getModifiedTime = (path) => statSync(join(root, path), { throwIfNoEntry: false })?.mtimeMs

/** dist/inputs contains the build's start time, followed by its input paths. */
function isBuilt() {
  if (!existsSync(join(root, 'dist/inputs'))) return false
  const [rawStartTime, ...inputs] = readFileSync(join(root, 'dist/inputs'), 'utf8').split('\n')
  const buildStartTime = Number(rawStartTime)
  return inputs.every((path) => statSync(`${root}/${path}`, { throwIfNoEntry: false })?.mtimeMs <= buildStartTime)
}

function runCommand(command, args) {
  const { status, error } = require('node:child_process').spawnSync(command, args, {
    cwd: root,
    stdio: ['ignore', 2, 2],
  })
  if (status !== 0) throw new Error(`"${command} ${args.join(' ')}" failed in ${root}. ${error?.message ?? ''}`)
}

function isRunning(pid) {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return error.code === 'EPERM'
  }
}

function isLocked() {
  try {
    const [pid, lockTime] = readlinkSync(lockPath).split('@').map(Number)
    return pid !== process.pid && Date.now() - lockTime < LOCK_TIMEOUT_MS && isRunning(pid)
  } catch {
    return false
  }
}

function acquireLock() {
  for (;;) {
    try {
      return symlinkSync(`${process.pid}@${Date.now()}`, lockPath)
    } catch (error) {
      if (error.code !== 'EEXIST') throw error
      if (isLocked()) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100)
      else rmSync(lockPath, { recursive: true, force: true })
    }
  }
}

/** Both processes in `chat … | chat …` may detect a stale build concurrently. */
function withBuildLock(callback) {
  acquireLock()
  // With a SIGINT handler, Ctrl-C terminates only the child, and this process then removes the lock.
  const ignoreSignal = () => {}
  process.on('SIGINT', ignoreSignal)
  try {
    callback()
  } finally {
    rmSync(lockPath, { force: true })
    process.off('SIGINT', ignoreSignal)
  }
}

function installAndBuild() {
  if (isBuilt()) return
  const isInstalled = existsSync(join(root, 'node_modules/esbuild'))
  if (
    !isInstalled ||
    getModifiedTime('package-lock.json') > getModifiedTime('node_modules/.package-lock.json') + 2000
  ) {
    console.error('chat: installing dependencies')
    const quietFlags = ['--no-audit', '--no-fund', '--no-save', '--no-update-notifier', '--loglevel=error']
    runCommand('npm', [
      'install',
      '--global=false',
      '--prefix',
      '.',
      '--include=dev',
      '--ignore-scripts',
      ...quietFlags,
    ])
  }
  console.error('chat: building')
  runCommand(process.execPath, ['scripts/build.js'])
}

exports.isRunning = isRunning

exports.setUp = () => {
  try {
    if (!isBuilt()) withBuildLock(installAndBuild)
  } catch (error) {
    console.error(`chat: setup failed: ${error.message}`)
    process.exit(2)
  }
}
