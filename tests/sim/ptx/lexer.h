/* Splits PTX text into tokens, one at a time. */
#ifndef SIM_PTX_LEXER_H
#define SIM_PTX_LEXER_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { TOKEN_END, TOKEN_WORD, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL } TokenKind;

/* A word keeps its dots, so "ld.global.u32", ".reg" and "%tid.x" are one each. */
typedef struct {
  TokenKind kind;
  const char *text;
  int length;
  int line;
} Token;

/* For printf's "%.*s". */
#define SPELLING(token) (token).length, (token).text

/* A copy is a bookmark. */
typedef struct {
  Token token; /* the next one */
  const char *rest;
  int line;
} Lexer;

Lexer lexer_start(const char *text);
Token lexer_next(Lexer *lexer);
bool token_is(Token token, const char *text);
bool tokens_match(Token a, Token b);

/* Takes the next token if it is text. */
bool lexer_accept(Lexer *lexer, const char *text);
void lexer_expect(Lexer *lexer, const char *text);
Token lexer_word(Lexer *lexer);

/* An integer with an optional minus sign, or the bits of a 0f or 0d literal. */
uint64_t lexer_number(Lexer *lexer);

/* Drops the next token, and all that follow it up to a brace, semicolon, string or comment. Most of
 * a module is kernels that never run, and this passes over them several times faster. */
void lexer_skip_words(Lexer *lexer);

/* Skips the rest of the line of a directive that has no semicolon. */
void lexer_skip_line(Lexer *lexer, int line);

/* If it is set, gives what a rejection adds about the source. */
extern const char *(*lexer_context)(void);

__attribute__((noreturn)) void lexer_reject(Token token, const char *problem);

#endif
