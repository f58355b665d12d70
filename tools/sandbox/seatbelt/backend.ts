// The macOS backend: starts one confined process per command, with no namespaces and no background jobs.
import { mkdirSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import type { Context } from 'pipechat'
import { attempt, type CommandLine, runCommand, type Shell, startProcess } from 'pipechat/kit'
import type { BackendOptions, CommandResult, Replacement, SandboxBackend, SandboxPolicy } from '../backend.ts'
import { MovedFiles } from '../moved-files.ts'
import { resolveRealPath, tryLstat } from '../paths.ts'
import { sandboxHome } from '../system.ts'
import { buildAccessRules } from './access-rules.ts'
import { populateHomeDirectory } from './home-directory.ts'
import { confineCommand, LAUNCHER_ENV, quoteWord } from './runtime.ts'

const MACOS_CACHE_PATH = join(sandboxHome, 'Library/Caches')
const MOVED_FILES_NOTE =
  'Project files that are still in $TMPDIR when chat exits are saved to a new directory, which chat reports to the user.'

/** Redirects git to the replacement of its system config, which is outside the home directory. */
function getGitVariables({ replacedPaths }: SandboxPolicy): SandboxPolicy['env'] {
  const systemConfig = replacedPaths.find(({ path }) => basename(path) === 'gitconfig')
  return systemConfig ? { GIT_CONFIG_SYSTEM: systemConfig.source } : {}
}

export class SeatbeltBackend implements SandboxBackend {
  readonly hasNamespaces = false
  readonly hasWritingJobs = false
  private readonly directory: string
  private readonly temporaryDirectory: string
  private readonly movedFiles = new MovedFiles()
  private readonly runSelfTest: () => Promise<string | undefined>
  private isVerified = false

  /** `runSelfTest` returns an error message, or `undefined` if the sandbox confines commands. */
  constructor({ directory }: BackendOptions, runSelfTest: () => Promise<string | undefined>) {
    this.directory = realpathSync(directory)
    this.temporaryDirectory = join(this.directory, 'tmp')
    this.runSelfTest = runSelfTest
    mkdirSync(this.temporaryDirectory)
  }

  get isClosed(): boolean {
    return !tryLstat(this.temporaryDirectory)?.isDirectory()
  }

  preserveMovedFiles(startTime: number): string[] {
    return this.movedFiles.register(this.temporaryDirectory, startTime) ? [MOVED_FILES_NOTE] : []
  }

  close(): string[] {
    const notices = this.isClosed ? [] : this.movedFiles.save(this.temporaryDirectory)
    attempt(() => rmSync(this.directory, { recursive: true, force: true }))
    return notices
  }

  /** Each access mode has separate caches, so that an unapproved command cannot write code that an approved one runs. */
  private createCacheDirectories({ cacheDirectories, isWritable, hasNetwork }: SandboxPolicy): Replacement[] {
    const modeName = hasNetwork ? 'network' : isWritable ? 'write' : 'read'
    const caches: SandboxPolicy['cacheDirectories'] = [...cacheDirectories, { path: MACOS_CACHE_PATH }]
    return caches.map(({ path, source = join(this.directory, modeName + path.replaceAll('/', '-')) }) => {
      mkdirSync(source, { recursive: true })
      return { path, source }
    })
  }

  /** Returns the path of a script that runs `command`. It keeps the variables out of the launcher's arguments. */
  private writeScript(command: string, env: SandboxPolicy['env'], workingDirectory: string, inputPath: string): string {
    const scriptPath = join(this.directory, 'command.sh')
    const assignments = Object.entries(env).map(([name, value]) => quoteWord(`${name}=${value}`))
    const shellCommand = `bash -c -- ${quoteWord(command)} bash <${quoteWord(inputPath)}`
    const script = `cd ${quoteWord(workingDirectory)} && exec env -i ${assignments.join(' ')} ${shellCommand}\n`
    writeFileSync(scriptPath, script, { mode: 0o600 })
    return scriptPath
  }

  async run(commandLine: CommandLine, policy: SandboxPolicy, context: Context): Promise<CommandResult> {
    const failure = this.isVerified ? undefined : await this.runSelfTest()
    if (failure) throw new Error(`The sandbox failed its self-test, so the command was not run: ${failure}.`)
    this.isVerified = true

    const { temporaryDirectory } = this
    const homeDirectory = join(this.directory, 'home')
    const caches = this.createCacheDirectories(policy)
    const visibleEntries = [policy.projectRoot ?? [], policy.visiblePaths]
      .flat()
      .map((path) => ({ path, source: path }))
    populateHomeDirectory(homeDirectory, [...caches, ...visibleEntries, ...policy.replacedPaths])
    const inputPath = context.pipedInput()
    const scriptPath = this.writeScript(
      commandLine.command,
      { ...policy.env, ...getGitVariables(policy), HOME: homeDirectory, TMPDIR: temporaryDirectory },
      policy.workingDirectory ?? temporaryDirectory,
      inputPath ?? '/dev/null',
    )
    const rules = buildAccessRules(policy, {
      readable: [homeDirectory, scriptPath, inputPath ?? [], context.spills()].flat().map(resolveRealPath),
      writable: [temporaryDirectory, ...caches.map(({ source }) => source)],
    })
    using command = await confineCommand(`. ${quoteWord(scriptPath)}`, rules)
    const startCommand: Shell['start'] = async (pipe) => {
      const [program = '', ...args] = [...pipe.wrapper, ...command.argv]
      const shell = await startProcess(program, args, { cwd: '/', env: LAUNCHER_ENV, stdio: pipe.stdio, host: context })
      pipe.attach?.(shell.child.stdout)
      return { ...shell, jobs: () => [] }
    }
    return { ...(await runCommand(commandLine, { start: startCommand }, context)), notes: [] }
  }
}
