// Runs the client scenarios of the official MCP conformance kit against the built command.
// Arguments: scenario names. Defaults to all scenarios except extensions.
import { execFileSync, spawnSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

const KIT_VERSION = '0.2.0-alpha.12'
const cacheDirectory = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'pipechat-conformance')

function installIfMissing(file, command, args) {
  if (existsSync(file)) return file
  const { status } = spawnSync(command, args, { stdio: 'inherit' })
  if (status !== 0) throw new Error(`Command failed or is not installed: ${command} ${args.join(' ')}`)
  return file
}

function findKit() {
  const directory = join(cacheDirectory, KIT_VERSION)
  const name = '@modelcontextprotocol/conformance'
  const flags = ['--prefix', directory, '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error']
  const args = ['install', ...flags, `${name}@${KIT_VERSION}`]
  return installIfMissing(join(directory, 'node_modules', name, 'dist/index.js'), 'npm', args)
}

const kitCommand = [process.execPath, findKit()]

function listScenarios() {
  const list = execFileSync(kitCommand[0], [kitCommand[1], 'list', '--client'], { encoding: 'utf8' })
  return [...list.matchAll(/^ +- (\S+) \[(?!extension)/gm)].map(([, name]) => name)
}

/** The kit's servers listen on all interfaces, so they run in a network namespace with only loopback. */
function runScenario(name) {
  const unshareArgs = ['--map-root-user', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh']
  // The kit passes the --command value to a shell.
  const args = ['client', '--command', '"$DRIVER_NODE" "$DRIVER"', '--scenario', name, '--timeout', '60000']
  const env = {
    ...process.env,
    PATH: `${process.env.PATH}:/usr/sbin:/sbin`,
    DRIVER_NODE: process.execPath,
    DRIVER: fileURLToPath(new URL('driver.js', import.meta.url)),
  }
  const { status, stdout, stderr, error } = spawnSync('unshare', [...unshareArgs, ...kitCommand, ...args], {
    env,
    encoding: 'utf8',
  })
  if (error) throw new Error('The scenarios require Linux, with unshare and ip.', { cause: error })
  const output = stdout + stderr
  return { output, hasPassed: status === 0 && output.includes('OVERALL: PASSED') }
}

const scenarios = process.argv.length > 2 ? process.argv.slice(2) : listScenarios()
let passedCount = 0
for (const name of scenarios) {
  const { output, hasPassed } = runScenario(name)
  console.log(`${hasPassed ? '✔' : '✖'} ${name}  ${/^Passed: (.*)/m.exec(output)?.[1] ?? ''}`)
  if (hasPassed) passedCount++
  else console.log(output)
}
console.log(`${passedCount} of ${scenarios.length} scenarios passed.`)
process.exitCode = passedCount > 0 && passedCount === scenarios.length ? 0 : 1
