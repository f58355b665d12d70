// Copies dist/chat into a directory on PATH. Usage: npm run install:binary [DIRECTORY]
import fs from 'node:fs'
import { homedir } from 'node:os'
import { delimiter, isAbsolute, join, resolve } from 'node:path'

const executablePath = resolve(import.meta.dirname, '../dist/chat')
const DEFAULT_DIRECTORIES = [join(homedir(), '.local/bin'), join(homedir(), 'bin'), '/usr/local/bin']
/** Every release embeds its package.json. A file is identified by this text, because running it could do anything. */
const PACKAGE_SIGNATURE = '"name": "pipechat"'
/** `npm run` prepends its own directories to PATH, which the user's shell does not have. */
const pathDirectories = (process.env.PATH ?? '')
  .split(delimiter)
  .filter((directory) => isAbsolute(directory) && !/\/(node_modules\/\.bin|node-gyp-bin)$/.test(directory))

const quoteShellWord = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)
const resolveSymlinks = (path) => (fs.existsSync(path) ? fs.realpathSync(path) : resolve(path))
const isSamePath = (first, second) => resolveSymlinks(first) === resolveSymlinks(second)
const isOnPath = (directory) => pathDirectories.some((entry) => isSamePath(entry, directory))

function hasAccess(path, mode) {
  try {
    fs.accessSync(path, mode)
    return true
  } catch {
    return false
  }
}

const isProgram = (path) => hasAccess(path, fs.constants.X_OK) && fs.statSync(path).isFile()
const isChatExecutable = (path) =>
  hasAccess(path, fs.constants.R_OK) && fs.lstatSync(path).isFile() && fs.readFileSync(path).includes(PACKAGE_SIGNATURE)

/** Prefers the directory of an installed copy, so that an upgrade leaves no older one on PATH. */
function selectDefaultDirectory() {
  const isWritable = (directory) => hasAccess(directory, fs.constants.W_OK)
  return (
    pathDirectories.find((directory) => isWritable(directory) && isChatExecutable(join(directory, 'chat'))) ??
    DEFAULT_DIRECTORIES.find(
      (directory) => isOnPath(directory) && (isWritable(directory) || !fs.existsSync(directory)),
    ) ??
    DEFAULT_DIRECTORIES[0]
  )
}

function parseDirectory(args) {
  if (args.length === 0) return selectDefaultDirectory()
  if (args.length > 1 || !/^[^-]/.test(args[0]))
    throw new Error(`Expected one directory or no argument, but received ${JSON.stringify(args)}.`)
  // npm runs scripts in the package root, and stores the caller's directory in INIT_CWD.
  return resolve(process.env.INIT_CWD ?? '.', args[0].replace(/^~(?=\/|$)/, homedir))
}

function assertReplaceable(targetPath) {
  const stats = fs.lstatSync(targetPath, { throwIfNoEntry: false })
  if (!stats || isChatExecutable(targetPath)) return
  const description = stats.isSymbolicLink()
    ? `a symlink to ${fs.readlinkSync(targetPath)}`
    : 'not a build of this program'
  const removal = description.includes('node_modules/pipechat/') ? 'Run "npm uninstall -g pipechat"' : 'Remove it'
  throw new Error(`${targetPath} is ${description}. ${removal}, or choose another directory.`)
}

/** Renames a complete copy over the target, so that running processes keep the old file and a failure changes nothing. */
function copyAtomically(directory) {
  fs.mkdirSync(directory, { recursive: true })
  const temporaryDirectory = fs.mkdtempSync(join(directory, '.chat-install-'))
  try {
    const temporaryPath = join(temporaryDirectory, 'chat')
    fs.writeFileSync(temporaryPath, fs.readFileSync(executablePath), { flush: true })
    fs.chmodSync(temporaryPath, 0o755)
    fs.renameSync(temporaryPath, join(directory, 'chat'))
  } finally {
    fs.rmSync(temporaryDirectory, { recursive: true })
  }
}

function warnIfUnreachable(directory) {
  const firstDirectory = pathDirectories.find((entry) => isProgram(join(entry, 'chat')))
  if (firstDirectory && isSamePath(firstDirectory, directory)) return
  const cause = isOnPath(directory)
    ? `${join(firstDirectory, 'chat')} comes first on PATH. Remove it, or add`
    : `${directory} is not on PATH. Add`
  const command = process.env.SHELL?.endsWith('/fish')
    ? `fish_add_path --move ${quoteShellWord(directory)}`
    : `export PATH=${quoteShellWord(directory)}:"$PATH"`
  console.error(`Warning: ${cause} this line to your shell's start-up file, and open a new terminal:\n  ${command}`)
}

try {
  const directory = parseDirectory(process.argv.slice(2))
  const targetPath = join(directory, 'chat')
  assertReplaceable(targetPath)
  copyAtomically(directory)
  console.log(`Installed ${targetPath}. To uninstall, delete that file.`)
  warnIfUnreachable(directory)
} catch (error) {
  const hint = error.syscall ? '\nTo choose another directory, run: npm run install:binary DIRECTORY' : ''
  console.error(`Cannot install the executable. ${error.message}${hint}`)
  process.exitCode = 1
}
