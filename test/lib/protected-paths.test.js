// The policy for protected paths, which the file tools and the sandbox share.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { linkSync, mkdirSync, symlinkSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { parseGitConfig } from '../../src/lib/access/protected/git-config.ts'
import { collapsePaths } from '../../src/lib/access/protected/hard-links.ts'
import { createEditCall, createWriteCall, scriptToolRounds } from '../support/file-calls.js'
import { createFixture } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

/** Reports which of `files` need approval in auto mode, and what the sandbox would protect. */
const PROBE_TOOL = `import { getProtectedPaths, locate, proposeChange } from 'pipechat/kit'
export default {
  description: 'x',
  readOnly: true,
  async run({ files }, context) {
    const askedFiles = []
    for (const file of files) {
      const proposal = await proposeChange(locate(file, context), context, () => ({ after: Buffer.alloc(0), report: '' }))
      if (context.verdict('write', proposal) === 'ask') askedFiles.push(file)
    }
    const { paths, unconfinedReason, findHardLinks } = getProtectedPaths(context)
    return JSON.stringify({ askedFiles, paths: [...paths, ...(await findHardLinks())], unconfinedReason })
  },
}`

async function probeFiles(fixture, files, options) {
  fixture.configure('tools/probe.js', PROBE_TOOL)
  scriptToolRounds(fixture, [[{ name: 'probe', args: { files } }]])
  const { code, stderr } = await fixture.run(['--auto', 'go'], options)
  assert.equal(code, 0, stderr)
  return JSON.parse(fixture.getToolResults()[0])
}

function createLink(fixture, target, path, linkFunction = symlinkSync) {
  mkdirSync(dirname(resolve(fixture.cwd, path)), { recursive: true })
  linkFunction(resolve(fixture.cwd, target), resolve(fixture.cwd, path))
}

test('every file that chat or git loads or runs is protected, for the file tools and for the sandbox', async (t) => {
  const fixture = await createFixture(t)
  const protectedFiles = {
    'bin/git': '',
    'linked/program': '',
    'our-tools/helper.txt': '',
    'tool.js': `import './lib/imported.js'\nexport default { description: 'x', run: () => '' }`,
    'lib/imported.js': '',
    'hooks/pre-commit': '#!/bin/sh\n# see src/comment.js\n"$(git rev-parse --show-toplevel)/my scripts/check.sh"\n',
    'my scripts/check.sh': 'grep version package.json && python3 scripts/lint.py src\nrm -rf ./dist',
    'scripts/lint.py': '',
    'hooks/pre-push': 'npx eslint src/a.js && git add "dist/new.js"; echo "see scripts/other.sh"',
    'scripts/default-hook': '',
    'scripts/monitor': '',
    'scripts/clean.rules': '',
    'scripts/alias.sh': '',
    'scripts/editor': '',
    'shared.gitconfig': '[filter "a b"]\r\n\tclean = "sed -f scripts/clean.rules" ; comment\r\n',
    'server/main.js': '',
    'server/project.py': '',
    '.mcp.json': '{"mcpServers": {"a": {"command": "python3", "args": ["server/project.py"]}}}',
    '.claude/settings.json': '{}',
    '.husky/pre-push': '',
    '.pre-commit-config.yaml': '- entry: bash scripts/entry.sh\n  files: src/a.js',
    'scripts/entry.sh': '',
    'dotfiles/bashrc': '',
    'vendor/shared.js': '',
  }
  const missingFiles = ['bin/new', 'hooks/post-commit', 'our-tools/new.ts', 'missing.gitconfig', 'scripts/missing']
  const ordinaryFiles = ['src/a.js', 'src/comment.js', 'package.json', 'scripts/other.sh', 'AGENTS.md', 'twin-a']
  const runGit = commitFiles(fixture, {
    ...protectedFiles,
    ...Object.fromEntries(ordinaryFiles.map((file) => [file, ''])),
  })
  createLink(fixture, 'linked/program', '../.local/bin/program')
  createLink(fixture, 'dotfiles/bashrc', '../.bashrc')
  createLink(fixture, '.', '../.shortcut')
  createLink(fixture, 'our-tools', '.chat/tools')
  createLink(fixture, 'tool.js', `${fixture.config}/tools/linked.js`)
  createLink(fixture, 'scripts/default-hook', '.git/hooks/pre-push')
  createLink(fixture, 'vendor/shared.js', '../store/shared.js', linkSync)
  createLink(fixture, 'twin-a', 'twin-b', linkSync)
  fixture.configure('config.yaml', { mcpServers: { a: { command: 'node', args: ['server/main.js'], disabled: true } } })
  runGit('config', 'core.hooksPath', 'hooks')
  runGit('config', 'include.path', '../shared.gitconfig')
  runGit('config', 'includeIf.onbranch:other.path', '../missing.gitconfig')
  runGit('config', 'diff.x.textconv', './scripts/missing --flag')
  runGit('config', '--global', 'alias.x', '!sh scripts/alias.sh package.json')
  const env = {
    PATH: `${fixture.cwd}/bin:${fixture.home}/.local/bin:${process.env.PATH}`,
    EDITOR: `${fixture.cwd}/scripts/editor --wait`,
    GIT_CONFIG_COUNT: '1',
    GIT_CONFIG_KEY_0: 'core.fsmonitor',
    GIT_CONFIG_VALUE_0: 'scripts/monitor',
  }
  const expectedFiles = [...Object.keys(protectedFiles), ...missingFiles]
  const allFiles = [...expectedFiles, ...ordinaryFiles, 'dist/new.js']
  const { askedFiles, paths, unconfinedReason } = await probeFiles(fixture, allFiles, { env })
  assert.deepEqual(askedFiles, expectedFiles)
  const isListed = (file) => paths.some((path) => `${fixture.cwd}/${file}/`.startsWith(`${path}/`))
  assert.deepEqual(allFiles.filter(isListed), expectedFiles)
  assert.equal(unconfinedReason, undefined)
})

test('nested and bare repositories are protected, and so are the programs in a workspace on PATH', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, { 'bare/HEAD': 'ref: refs/heads/main\n' })
  fixture.write('nested/.git/config', '[core]\nhooksPath = hooks\n')
  const expectedFiles = ['nested/hooks/pre-commit', 'bare/config', 'new/HEAD', 'a/.Claude/settings.json', 'git']
  const files = [
    ...expectedFiles,
    'nested/a',
    'vendor/a/.agents/b',
    '.venv/site-packages/a/.claude/b',
    'README.md',
    'src/git',
  ]
  const { askedFiles, unconfinedReason } = await probeFiles(fixture, files, { env: { PATH: `${process.env.PATH}:` } })
  assert.deepEqual(askedFiles, expectedFiles)
  assert.match(unconfinedReason, /PATH has an empty/)
})

test('write and edit ask for a protected file unless a rule names it, also after git is reconfigured', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, { 'hooks/pre-commit': 'old' })
  const reconfigureCall = { name: 'bash', args: { command: 'git config core.hooksPath hooks' } }
  const editCall = createEditCall('hooks/pre-commit', 'old', 'new')
  scriptToolRounds(fixture, [[createWriteCall('hooks/a', ''), reconfigureCall, editCall]])
  const { code, stderr } = await fixture.run(['--auto', '--allow', 'bash', '--allow', 'edit(*)', 'go'])
  assert.deepEqual([code, stderr.includes('edit hooks/pre-commit (protected')], [5, true])
  assert.deepEqual([fixture.read('hooks/a'), fixture.read('hooks/pre-commit')], ['', 'old'])
  scriptToolRounds(fixture, [[editCall]])
  assert.equal((await fixture.run(['--allow', 'edit(hooks/pre-commit)', 'go'])).code, 0)
  assert.equal(fixture.read('hooks/pre-commit'), 'new')
})

test('parseGitConfig agrees with git', async () => {
  const valueTokens = ['a', ' ', '\\"', '\\\\', '\\n', '\\\n', '" #; "', '""', '=', '[x]']
  const valueArbitrary = fc.string({ unit: fc.constantFrom(...valueTokens), maxLength: 6 })
  const lineArbitrary = fc.tuple(
    fc.constantFrom('', '[Core]', '[filter "a]\\"b"] ', '[a.b]\n', '# x = y\n', 'flag\n'),
    fc.constantFrom('Key=', '\tname = '),
    valueArbitrary,
    fc.constantFrom('\n', '\r\n', ' ; x = "y\n'),
  )
  const text = `[a]\n${(await fc.sample(lineArbitrary, { seed: 2027, numRuns: 1000 })).flat().join('')}`
  const expectedSettings = execFileSync('git', ['config', '--file', '-', '--list', '-z'], {
    input: text,
    encoding: 'utf8',
  })
    .split('\0')
    .filter((entry) => entry.includes('\n'))
    .map((entry) => ({
      key: entry.slice(0, entry.indexOf('\n')).replace(/\..*\./, '.'),
      value: entry.slice(entry.indexOf('\n') + 1),
    }))
  assert.deepEqual(parseGitConfig(text), expectedSettings)
})

test('collapsePaths covers every path, and never returns the root', async () => {
  const pathArbitrary = fc
    .array(fc.constantFrom('a', 'b', 'c'), { minLength: 1, maxLength: 5 })
    .map((names) => `/root/${names.join('/')}`)
  const isValid = (paths) => {
    const collapsedPaths = collapsePaths(paths, '/root', 3)
    const isCovered = (path) => collapsedPaths.some((directory) => `${path}/`.startsWith(`${directory}/`))
    return collapsedPaths.length <= 3 && !collapsedPaths.includes('/root') && paths.every(isCovered)
  }
  await fc.assert(fc.property(fc.uniqueArray(pathArbitrary), isValid), { seed: 2027 })
})
